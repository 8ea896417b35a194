// Names what a descriptor leads to, so that the threads at both of its ends record the same number.
// Any channel within the host counts as a *pipe*: a socket pair, a local connection, an eventfd.
// Everything here is async-signal-safe, and leaves errno alone.
#pragma once

#include <cstdint>

namespace gpuprof {

struct Pipes {
  // All are 0 for anything but a pipe or a socket whose peer is on this host.
  static Pipes Of(int descriptor);
  // Nothing cheap tells an eventfd from a file, so this is for any other descriptor that is given
  // eight bytes.
  static Pipes OfCounter(int descriptor);

  // With fewer system calls than Of.
  bool AreStillOf(int descriptor) const;

  uint64_t input = 0, output = 0;  // As ThreadField::kPipe has them.
  uint64_t inode = 0;
};

}  // namespace gpuprof
