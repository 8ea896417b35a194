#pragma once

#include <cstddef>

namespace gpuprof {

// Has the processor fetch what lies `ahead` bytes after `place`, which need not be readable.
[[gnu::always_inline]] inline void Prefetch(const void* place, size_t bytes = 1, size_t ahead = 0) {
  constexpr size_t kLine = 64;
  for (size_t at = 0; at < bytes; at += kLine) {
    __builtin_prefetch(static_cast<const char*>(place) + ahead + at);
    asm volatile("");  // GCC deletes a loop or a function that does nothing else.
  }
}

}  // namespace gpuprof
