// What the importers need of our own format, whose traces they make.
#pragma once

#include <memory>
#include <string>

#include "viewer-export/input/gprof/scratch_bytes.h"
#include "viewer-export/model/event_source.h"

namespace gpuprof {

// `path` is that of the file that it was made from.
Trace OpenScratchTrace(const std::string& path, ScratchBytes bytes);

std::shared_ptr<EventSource> MakeEmptyGprofSource();

}  // namespace gpuprof
