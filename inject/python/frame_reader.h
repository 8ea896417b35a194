// Reads a thread's Python frames without the GIL. Async-signal-safe.
#pragma once

#include <array>
#include <optional>
#include <span>
#include <string_view>

#include "inject/python/layout.h"
#include "inject/unwind/memory_probe.h"

namespace gpuprof::python {

struct Frame {
  std::string_view function, file;  // The text is in the code object, or else in the reader.
  uint32_t line;
  // An address in the native frame of the interpreter's call that runs this frame; 0 before 3.11.
  uint64_t anchor;
};

class FrameReader {
 public:
  // A thread that was interrupted, or is running elsewhere, may be halfway through changing its
  // frames, so every read must be `checked`. A thread that is in a call to C needs no checks.
  FrameReader(const Layout& layout, bool checked) : layout_(layout), checked_(checked) {}

  // For a thread that may wake at any moment and unmap what we are reading: the kernel copies it,
  // from `memory_file`, into `room`.
  FrameReader(const Layout& layout, int memory_file, std::span<char> room)
      : layout_(layout), checked_(true), memory_file_(memory_file), room_(room) {}

  struct Result {
    size_t count;
    bool complete;  // The outermost frame was reached.
  };
  // Fills `frames`, innermost first.
  Result Read(uint64_t thread_state, std::span<Frame> frames);

  uint64_t NextThreadState(uint64_t thread_state);
  uint64_t HandleOf(uint64_t thread_state);

 private:
  // Returns 0 if the value cannot be read.
  template <typename T = uint64_t>
  T Get(uint64_t address);
  template <typename T>
  T GetSlowly(uint64_t address);
  // Returns null if the bytes cannot be read. A copy lasts until `room_` is given back.
  const char* Bytes(uint64_t address, size_t size);
  const char* CheckedBytes(uint64_t address, size_t size);
  bool IsA(uint64_t object, uint64_t type);

  std::optional<Frame> Describe(uint64_t frame, uint64_t code);
  std::optional<std::string_view> TextOf(uint64_t string);
  std::string_view Transcode(const char* start, size_t length, size_t width);

  const Layout& layout_;
  const bool checked_;
  const int memory_file_ = -1;
  std::span<char> room_;
  MemoryProbe probe_;
  // The UTF-8 of names that are not ASCII. Frames often share a file's name, so the latest are
  // reused.
  std::array<char, 4096> text_;
  size_t text_used_ = 0;
  struct {
    uint64_t string = 0;
    std::string_view text;
  } recent_[4];
  size_t next_recent_ = 0;
};

}  // namespace gpuprof::python
