// Reads a thread's Python frames without the GIL. Async-signal-safe.
//
// A frame gives a code object and an instruction. Those are described once (known_frames.h), and
// after that the code object is not read again. So a thread reads its own frames without a system
// call (frame_homes.h), and another thread's take a call for each page of frames.
#pragma once

#include <pthread.h>

#include <array>
#include <optional>
#include <span>
#include <string_view>

#include "inject/python/memory.h"

namespace gpuprof::python {

struct Frame {
  std::string_view function, file;  // The text lasts at least as long as the reader.
  uint32_t line;
  bool is_lasting;  // The text is in known_frames, for good.
  // An address in the native frame of the interpreter's call that runs this frame; 0 before 3.11.
  uint64_t anchor;
};

// Make one for each stack: it costs little, and what is worth keeping is kept for the process.
class FrameReader {
 public:
  // A thread that was interrupted, or is running elsewhere, may be halfway through changing its
  // frames, so every read must be `checked`. A thread that is in a call to C needs no checks.
  FrameReader(const Layout& layout, bool checked) : layout_(layout), memory_(checked) {}

  // For a thread that may wake at any moment and unmap what we are reading: the kernel copies it,
  // from `memory_file`, into `room`, which should have some hundreds of KiB.
  FrameReader(const Layout& layout, int memory_file, std::span<char> room)
      : layout_(layout), memory_(memory_file, room) {}

  struct Result {
    size_t count;
    bool complete;  // The outermost frame was reached.
  };
  // Fills `frames`, innermost first.
  Result Read(uint64_t thread_state, std::span<Frame> frames);

  uint64_t NextThreadState(uint64_t thread_state);
  // The state that a thread has in the main interpreter, or 0.
  uint64_t FindThreadState(pthread_t thread);

 private:
  // What a frame says of where it is.
  struct Position {
    uint64_t code, instruction;
    uint32_t copy;
  };
  enum class Outcome : uint8_t { kShown, kLeftOut, kUnreadable };

  Outcome Identify(const Position& position, bool may_remember, Frame& frame);
  Outcome Describe(const Position& position, Frame& frame);
  std::optional<uint32_t> LineOf(const Position& position, int32_t first_line);

  const Layout& layout_;
  Memory memory_;
  // Names on their way to known_frames. They stay here if that is full.
  std::array<char, 4096> text_;
  size_t text_used_ = 0;
};

}  // namespace gpuprof::python
