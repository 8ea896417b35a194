// A sanitizer's runtime must see every thread, lock and byte of its process. Ours are hidden from
// it, so it would report races that are not there, or hang in a fork.
#pragma once

#include <string_view>

namespace gpuprof {

// The name of the sanitizer that the program was built with, or "". It calls nothing that a
// sanitizer checks.
std::string_view FindSanitizer();

}  // namespace gpuprof
