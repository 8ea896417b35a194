#pragma once

#include <string>

namespace gpuprof {

// The libgprof.so that belongs to this gpuprof. Throws Error unless LD_PRELOAD could name it.
std::string FindLibrary();

}  // namespace gpuprof
