// Redirects the calls that loaded libraries make to a function. Unlike exporting its name from the
// preload, this leaves programs alone unless it is asked for.
#pragma once

#include <initializer_list>
#include <string_view>

namespace gpuprof::torch {

struct Import {
  std::string_view symbol;
  void* replacement;
};

// In every library whose file name starts with `prefix`. Returns how many entries of their offset
// tables it changed.
int RedirectImports(std::string_view prefix, std::initializer_list<Import> imports);

}  // namespace gpuprof::torch
