#pragma once

#include "viewer-export/derive/requests.h"
#include "viewer-export/export/html/data.h"

namespace gpuprof::html {

// A service's requests, counted in a grid of start and duration whose size does not depend on their
// number. Null if the job is no service.
Json LatencyGrid(const Requests& requests);

}  // namespace gpuprof::html
