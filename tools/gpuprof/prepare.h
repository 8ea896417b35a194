// Builds the shim that reads the shapes of PyTorch's operators.
#pragma once

#include <string>
#include <vector>

#include "collector/settings.h"

namespace gpuprof {

// For the Python that `program` seems to use, unless the cache has it. A failure is only a warning.
void PrepareForProgram(const std::vector<std::string>& program, const Settings& settings);

}  // namespace gpuprof
