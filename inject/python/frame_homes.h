// Tells, without a system call, that the calling thread can read one of its own frames. An
// interrupted interpreter may point to a frame that it has unmapped, or to none at all, but it
// keeps lists of where frames can be: chunks, running generators, and the C stack. Those are never
// wrong, since it links a part only when that is whole, and unlinks it before it is freed.
//
// For one walk, from the innermost frame outwards. Async-signal-safe.
#pragma once

#include "inject/python/memory.h"

namespace gpuprof::python {

class FrameHomes {
 public:
  // Whether `thread_state` is the calling thread's own, and so has lists that can be trusted.
  static bool AreKnownFor(const Layout& layout, uint64_t thread_state, Memory& memory);

  FrameHomes(const Layout& layout, uint64_t own_thread_state, Memory& memory);

  // False says only that the bytes are in no known place.
  bool Hold(uint64_t address, size_t size);

 private:
  bool IsOnStack(uint64_t address, size_t size);
  bool IsInChunk(uint64_t address, size_t size);
  bool IsInGenerator(uint64_t frame);

  const Layout& layout_;
  const uint64_t thread_state_;
  Memory& memory_;
  // Where the searches go on from.
  uint64_t chunk_ = 0, exception_ = 0;
};

}  // namespace gpuprof::python
