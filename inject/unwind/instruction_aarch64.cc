#include <cstring>

#include "collector/arch/arch.h"
#include "inject/unwind/instruction.h"

#ifdef __aarch64__
namespace gpuprof {
namespace {

class A64Decoder {
 public:
  explicit A64Decoder(uint32_t word) : word_(word) {}

  Instruction Run() {
    result_.is_padding = word_ == 0xD503201F;  // nop
    if (Is(0x1C000000, 0x14000000)) {
      InterpretBranch();
    } else if (Is(0x0A000000, 0x08000000)) {
      InterpretTransfer();
    } else if (Is(0x1C000000, 0x10000000) || Is(0x0E000000, 0x0A000000)) {
      InterpretCalculation();
    } else if (Is(0xFFA0F000, 0x04205000)) {  // addvl and addpl
      result_.Add(Effect::kClobber, Destination());
    } else if (Is(0xFFFF0000, 0)) {  // udf
      result_.flow = Instruction::kStop;
    }
    return result_;
  }

 private:
  static constexpr int kZeroOrSp = 31;  // Each instruction gives this number one of the meanings.

  bool Is(uint32_t mask, uint32_t pattern) const { return (word_ & mask) == pattern; }
  int Bits(int lowest, int count) const { return word_ >> lowest & ((1U << count) - 1); }
  int64_t Signed(int lowest, int count) const {
    return static_cast<int32_t>(word_ << (32 - lowest - count)) >> (32 - count);
  }
  int Destination() const { return Bits(0, 5); }
  int Base() const { return Bits(5, 5); }

  void GoTo(Instruction::Flow flow, int64_t words) {
    result_.flow = flow;
    result_.distance = 4 * words;
  }
  void Leave(Instruction::Flow flow, int return_address) {
    result_.flow = flow;
    result_.Add(Effect::kMove, arch::kProgramCounter, return_address);
  }

  void InterpretBranch() {
    constexpr int kLink = *arch::kLinkRegister;
    if (Is(0x7C000000, 0x14000000)) {  // b and bl
      GoTo(Bits(31, 1) != 0 ? Instruction::kCall : Instruction::kJump, Signed(0, 26));
    } else if (Is(0xFF000000, 0x54000000) || Is(0x7E000000, 0x34000000)) {  // b.cond and cbz
      GoTo(Instruction::kBranch, Signed(5, 19));
    } else if (Is(0x7E000000, 0x36000000)) {  // tbz
      GoTo(Instruction::kBranch, Signed(5, 14));
    } else if (Is(0xFEFF0000, 0xD63F0000)) {  // blr
      GoTo(Instruction::kCall, 0);
    } else if (Is(0xFFFF0000, 0xD65F0000)) {  // ret and retaa
      Leave(Instruction::kReturn, Base() == kZeroOrSp ? kLink : Base());
    } else if (Is(0xFEFF0000, 0xD61F0000)) {  // br. Tail calls and the PLT use x16 and x17.
      Leave(Base() / 2 == 8 ? Instruction::kReturn : Instruction::kIndirectJump, kLink);
    } else if (Is(0xFF000000, 0xD4000000) && Bits(21, 3) != 0) {  // brk and hlt
      result_.flow = Instruction::kStop;
    }
  }

  void InterpretTransfer() {
    const bool is_vector = Bits(26, 1) != 0;
    if (Is(0x38000000, 0x28000000)) {  // ldp and stp
      const int size = Bits(30, 2), mode = Bits(23, 2);
      const int bytes = is_vector ? 4 << size : size == 2 ? 8 : 4;
      const int64_t offset = Signed(15, 7) * bytes, first = mode == 1 ? 0 : offset;
      if (!is_vector) {
        // The base may be the first register of the two.
        const bool second_goes_first = Destination() == Base();
        for (const bool second : {second_goes_first, !second_goes_first}) {
          Transfer(second ? Bits(10, 5) : Destination(), first + (second ? bytes : 0), bytes == 8);
        }
      }
      if (mode % 2 == 1) result_.Add(Effect::kMove, Base(), Base(), offset);
    } else if (Is(0x3B000000, 0x39000000)) {  // ldr and str, with a scaled offset
      if (!is_vector) Transfer(Destination(), Bits(10, 12) * 8, Is(0xC0800000, 0xC0000000));
    } else if (Is(0x3B200000, 0x38000000)) {  // The same with an offset in bytes
      const int mode = Bits(10, 2);
      const int64_t offset = Signed(12, 9);
      if (!is_vector) Transfer(Destination(), mode == 1 ? 0 : offset, Is(0xC0800000, 0xC0000000));
      if (mode % 2 == 1) result_.Add(Effect::kMove, Base(), Base(), offset);
    } else if (Is(0xBE800000, 0x0C800000)) {  // ld1 and its kin, which move their base
      result_.Add(Effect::kClobber, Base());
    }
  }

  void Transfer(int target, int64_t offset, bool is_word) {
    const bool loads = Bits(22, 1) != 0;
    if (target == kZeroOrSp || (!loads && !is_word)) return;
    result_.Add(!loads    ? Effect::kStore
                : is_word ? Effect::kLoad
                          : Effect::kClobber,
                target, Base(), offset);
  }

  void InterpretCalculation() {
    const int sign = Bits(30, 1) != 0 ? -1 : 1, index = Bits(16, 5);
    if (Is(0xBF800000, 0x91000000)) {  // add and sub, with an immediate
      result_.Add(Effect::kMove, Destination(), Base(), sign * (Bits(10, 12) << 12 * Bits(22, 1)));
    } else if (Is(0xBFE0FC00, 0x8B206000) && index != kZeroOrSp) {  // The same with a register
      result_.Add(Effect::kAdd, Destination(), Base(), sign, index);
    } else if (Is(0xBFE00000, 0x8B200000) || (Is(0x9F800000, 0x92000000) && Bits(29, 2) != 3)) {
      result_.Add(Effect::kClobber, Destination());  // The others that can write to sp.
    } else if (Destination() == kZeroOrSp || Is(0x1FE00000, 0x1A400000)) {
      // A comparison.
    } else if (Is(0xFFE0FFE0, 0xAA0003E0) && index != kZeroOrSp) {  // mov
      result_.Add(Effect::kMove, Destination(), index);
    } else if (Is(0x7FE00000, 0x52800000)) {  // movz
      result_.Add(Effect::kConstant, Destination(), 0, Bits(5, 16));
    } else {
      result_.Add(Effect::kClobber, Destination());
    }
  }

  const uint32_t word_;
  Instruction result_{.size = 4};
};

}  // namespace

Instruction DecodeInstruction(const uint8_t* code) {
  uint32_t word = 0;
  std::memcpy(&word, code, sizeof word);
  return A64Decoder(word).Run();
}

}  // namespace gpuprof
#endif
