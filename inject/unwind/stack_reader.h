// The memory and the registers that one walk reads. Async-signal-safe.
#pragma once

#include <algorithm>
#include <array>

#include "inject/unwind/known_walks.h"
#include "inject/unwind/memory_probe.h"

namespace gpuprof {

// If the stack pointer is in this range, everything from it to `high` is mapped. Elsewhere, as on a
// fibre's stack, each page is probed.
struct StackBounds {
  uint64_t low = 0, high = 0;
};

// Where a frame's value of a register is. A saved one is read only if it is needed, so that the
// walk does not depend on the others.
struct RegisterPlace {
  enum Kind : uint8_t { kUnknown, kValue, kSaved };
  Kind kind;
  uint64_t word;  // The value, or its address.
};

using RegisterPlaces = std::array<RegisterPlace, arch::kProgramCounter + 1>;  // By DWARF number.

class StackReader {
 public:
  StackReader(uint64_t sp, StackBounds bounds) {
    if (bounds.low <= sp && sp + 8 <= bounds.high) {
      // In an epilogue, the tables may still name words that have been popped.
      start_ = std::max(bounds.low, sp - sp % arch::kSmallestPage);
      bytes_ = bounds.high - start_ - 7;
    }
  }

  // Whether the word at `address` is in the part of the thread's stack that is in use.
  bool Contains(uint64_t address) const { return address - start_ < bytes_; }

  [[gnu::always_inline]] bool Read(uint64_t address, uint64_t& value) {
    if (!Contains(address)) [[unlikely]] {
      return !is_of_another_thread && probe.Read(address, value);
    }
    value = WordAt(address);
    return true;
  }

  // Has the walk's result depend on the word at `address`.
  void Note(uint64_t address) {
    if (read_set == nullptr) return;
    Contains(address) ? read_set->Add(address) : read_set->Invalidate();
  }

  // Reads and notes a register.
  bool Read(RegisterPlace place, uint64_t& value) {
    value = place.word;
    if (place.kind != RegisterPlace::kSaved) return place.kind == RegisterPlace::kValue;
    Note(place.word);
    return Read(place.word, value);
  }

  MemoryProbe probe;
  ReadSet* read_set = nullptr;
  // That thread may unmap anything but its stack.
  bool is_of_another_thread = false;

 private:
  uint64_t start_ = 0, bytes_ = 0;
};

}  // namespace gpuprof
