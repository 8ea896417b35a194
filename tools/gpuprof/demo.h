#pragma once

#include "tools/gpuprof/commands.h"

namespace gpuprof {

int RunDemo(const Arguments& arguments);

}  // namespace gpuprof
