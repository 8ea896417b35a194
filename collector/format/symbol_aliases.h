// The recorder and gpuprof both read symbol tables, and must give a function the same name.
#pragma once

#include <string_view>
#include <tuple>

namespace gpuprof::format {

// Among aliases, programs call `malloc` and not `__libc_malloc`. The least obscure one counts.
inline auto Obscurity(std::string_view name) {
  name = name.substr(0, name.find('@'));
  return std::tuple(name.find_first_not_of('_'), name.size(), name);
}

}  // namespace gpuprof::format
