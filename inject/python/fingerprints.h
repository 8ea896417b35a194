// Numbers that tell where a thread is in Python, from the addresses in its frames alone. Nothing is
// checked, so the thread must be in a call to C.
#pragma once

#include <cstdint>

#include "collector/base/mix.h"
#include "inject/python/layout.h"

namespace gpuprof::python {

inline bool IsBaseFrame(const Layout& layout, uint64_t thread_state, uint64_t frame) {
  return layout.minor >= 15 && frame == Peek(thread_state + layout.thread_base_frame);
}

// The address of a thread's innermost Python frame, or 0 if there is none.
inline uint64_t InnermostFrame(const Layout& layout, uint64_t thread_state) {
  const uint64_t frame = thread_state != 0 ? Peek(thread_state + layout.thread_frame) : 0;
  if (frame == 0 || IsBaseFrame(layout, thread_state, frame)) return 0;
  return layout.minor == 11 || layout.minor == 12 ? Peek(frame + layout.c_frame_current) : frame;
}

inline uint64_t InstructionOf(const Layout& layout, uint64_t frame) {
  const uint64_t place = frame + layout.frame_instruction;
  return layout.minor >= 11 ? Peek(place) : Peek<uint32_t>(place);
}

// A hash of the code and instruction of `frame` and its callers. It stands for their names and
// lines once WatchCode has been called for them: it changes if any of that code is freed, since
// other code could then get the same address.
uint64_t FingerprintOfFrames(const Layout& layout, uint64_t frame);

// Watches for the frames' code to be freed. Call it after FingerprintOfFrames. Returns false if
// freed code would go unnoticed.
bool WatchCode(const Layout& layout, uint64_t frame);

}  // namespace gpuprof::python
