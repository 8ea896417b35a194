// Names what a descriptor leads to, so that the threads at both of its ends record the same number.
// Any channel within the host counts as a *pipe*: a socket pair, a local connection, an eventfd.
// Everything here is async-signal-safe, and leaves errno alone.
#pragma once

#include <cstddef>
#include <cstdint>

namespace gpuprof {

struct Pipes {
  // Both are 0 for a file, or for a socket whose peer is on another host. Nothing cheap tells an
  // eventfd from a file, so any that is given eight `bytes` is taken for one.
  static Pipes Of(int descriptor, size_t bytes = 0);

  uint64_t input = 0, output = 0;  // As ThreadField::kPipe has them.
};

}  // namespace gpuprof
