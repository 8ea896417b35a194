// What one machine instruction does to the flow of control and to the general registers, as far as
// prologues and epilogues depend on it. Each architecture has a decoder of its own.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace gpuprof {

// Registers have their DWARF numbers.
struct Effect {
  enum Kind : uint8_t {
    kMove,      // target = base + offset
    kLoad,      // target = the word at base + offset
    kStore,     // the word at base + offset = target
    kConstant,  // target = offset
    kAdd,       // target = base + offset * index
    kClobber,   // target = something unknown
  };
  Kind kind;
  uint8_t target, base, index;
  int32_t offset;
};

struct Instruction {
  enum Flow : uint8_t {
    kNext,
    kBranch,  // Conditional.
    kJump,
    kCall,
    // These two have the effects of a return, which include setting the program counter.
    kReturn,        // Or a jump that is surely a tail call.
    kIndirectJump,  // A tail call, or else a switch.
    kStop,          // A trap, or not understood.
  };
  static constexpr size_t kBytesRead = 32;

  void Add(Effect::Kind kind, int target, int base = 0, int64_t offset = 0, int index = 0) {
    effects[effect_count++] = {kind, static_cast<uint8_t>(target), static_cast<uint8_t>(base),
                               static_cast<uint8_t>(index), static_cast<int32_t>(offset)};
  }

  Flow flow = kNext;
  bool is_padding = false;
  uint8_t size = 0, effect_count = 0;
  int64_t distance = 0;  // Of a branch or jump, from the instruction's start.
  std::array<Effect, 3> effects;
};

// May read kBytesRead bytes. Writes to a register by instructions that never set up a frame, such
// as those for vectors, may be left out.
Instruction DecodeInstruction(const uint8_t* code);

}  // namespace gpuprof
