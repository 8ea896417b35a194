#pragma once

#include <cstdlib>
#include <string_view>

namespace gpuprof {

// Of the environment. Empty if it is not set.
inline std::string_view Variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

}  // namespace gpuprof
