// The file name in a module's or a program's path.
#pragma once

#include <string_view>

namespace gpuprof {

inline std::string_view BaseName(std::string_view path) { return path.substr(path.rfind('/') + 1); }

}  // namespace gpuprof
