#pragma once

#include <string>
#include <string_view>

#include "viewer-export/model/trace.h"

namespace gpuprof {

// For an imported run, what its profiler must be asked for to fill this report. Otherwise "".
std::string WhyEmpty(std::string_view report, Traces traces);

}  // namespace gpuprof
