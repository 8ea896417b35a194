#include <cstring>
#include <optional>
#include <string_view>

#include "collector/arch/arch.h"
#include "inject/unwind/instruction.h"

#ifdef __x86_64__
namespace gpuprof {
namespace {

// What follows each opcode: m is a ModRM byte with its address, and . is nothing. The immediates
// are b of 1 byte, w of 2, z of 2 or 4, v of 2, 4 or 8, and o of 4 or 8. B and Z follow a ModRM
// byte, as t and T do if the instruction is `test`. p is a prefix or an escape, and x is not
// supported.
constexpr std::string_view kOneByteOperands =
    "mmmmbzxxmmmmbzxp"
    "mmmmbzxxmmmmbzxx"
    "mmmmbzpxmmmmbzpx"
    "mmmmbzpxmmmmbzpx"
    "pppppppppppppppp"
    "................"
    "xxpmppppzZbB...."
    "bbbbbbbbbbbbbbbb"
    "BZxBmmmmmmmmmmmm"
    "..........x....."
    "oooo....bz......"
    "bbbbbbbbvvvvvvvv"
    "BBw.ppBZx.xxxbxx"
    "mmmmxxx.mmmmmmmm"
    "bbbbbbbbzzxb...."
    "pxppx.tT......mm";
constexpr std::string_view kTwoByteOperands =  // After 0F.
    "mmmmx..x..xxxm.B"
    "mmmmmmmmmmmmmmmm"
    "mmmmxxxxmmmmmmmm"
    "......x.pxpxxxxx"
    "mmmmmmmmmmmmmmmm"
    "mmmmmmmmmmmmmmmm"
    "mmmmmmmmmmmmmmmm"
    "BBBBmmm.mmmmmmmm"
    "zzzzzzzzzzzzzzzz"
    "mmmmmmmmmmmmmmmm"
    "...mBmxx...mBmmm"
    "mmmmmmmmmxBmmmmm"
    "mmBmBBBm........"
    "mmmmmmmmmmmmmmmm"
    "mmmmmmmmmmmmmmmm"
    "mmmmmmmmmmmmmmmx";

constexpr int kSp = arch::kStackPointer, kFp = arch::kFramePointer, kPc = arch::kProgramCounter;

int DwarfNumber(int encoded) {
  constexpr uint8_t kFirstEight[] = {0, 2, 1, 3, 7, 6, 4, 5};
  return encoded < 8 ? kFirstEight[encoded] : encoded;
}

class X86Decoder {
 public:
  explicit X86Decoder(const uint8_t* code) : start_(code), next_(code) {}

  Instruction Run() {
    ReadPrefixes();
    ReadOpcode();
    if (!ReadOperands()) return {.flow = Instruction::kStop};
    result_.size = next_ - start_;
    result_.is_padding = (map_ == 0 && opcode_ == 0x90) || (map_ == 1 && opcode_ == 0x1F);  // nop
    if (map_ == 0) InterpretOneByte();
    if (map_ == 1) InterpretTwoBytes();
    return result_;
  }

 private:
  static constexpr uint8_t kRexB = 1, kRexX = 2, kRexR = 4, kRexW = 8;

  void ReadPrefixes() {
    constexpr int kMostPrefixes = 14;
    for (; next_ - start_ < kMostPrefixes && kOneByteOperands[*next_] == 'p'; ++next_) {
      const uint8_t byte = *next_;
      if (byte == 0x0F || byte == 0x62 || byte == 0xC4 || byte == 0xC5) return;
      rex_ = (byte & 0xF0) == 0x40 ? byte : 0;
      short_operand_ |= byte == 0x66;
      short_address_ |= byte == 0x67;
      has_segment_ |= byte == 0x64 || byte == 0x65;
    }
  }

  void ReadOpcode() {
    opcode_ = *next_++;
    const bool is_xop = opcode_ == 0x8F && (*next_ & 0x18) != 0;
    if (opcode_ == 0x0F) {
      map_ = *next_ == 0x38 ? 2 : *next_ == 0x3A ? 3 : 1;
      next_ += map_ == 1 ? 0 : 1;
    } else if (opcode_ == 0xC5) {  // VEX, in two bytes.
      map_ = 1;
      next_ += 1;
    } else if (opcode_ == 0xC4 || opcode_ == 0x62 || is_xop) {  // VEX in three, EVEX and XOP.
      rex_ = (~*next_ >> 5) & 7;
      map_ = *next_ & (opcode_ == 0x62 ? 0x07 : 0x1F);
      next_ += opcode_ == 0x62 ? 3 : 2;
      if (map_ == 0) map_ = -1;
    } else {
      return;
    }
    opcode_ = *next_++;
  }

  char OperandsOfOpcode() const {
    if (map_ == 0) return kOneByteOperands[opcode_];
    if (map_ == 1) return kTwoByteOperands[opcode_];
    if (map_ == 3 || map_ == 8) return 'B';
    return map_ == 2 || map_ == 5 || map_ == 6 || map_ == 9 ? 'm' : 'x';
  }

  template <typename T>
  int64_t Take() {
    T value;
    std::memcpy(&value, next_, sizeof value);
    next_ += sizeof value;
    return value;
  }

  bool ReadOperands() {
    char form = OperandsOfOpcode();
    if (form == 'm' || form == 'B' || form == 'Z' || form == 't' || form == 'T') ReadModRm();
    if (form == 't' || form == 'T') form = extension_ > 1 ? 'm' : form == 't' ? 'B' : 'Z';
    if (form == 'b' || form == 'B') {
      immediate_ = Take<int8_t>();
    } else if (form == 'w') {
      immediate_ = Take<uint16_t>();
    } else if (form == 'o') {
      next_ += short_address_ ? 4 : 8;
    } else if (form == 'v' && IsWide()) {
      immediate_ = Take<int64_t>();
    } else if (form == 'z' || form == 'Z' || form == 'v') {
      immediate_ = short_operand_ && !IsWide() ? Take<int16_t>() : Take<int32_t>();
    }
    return form != 'x' && form != 'p';
  }

  void ReadModRm() {
    const uint8_t modrm = *next_++;
    const int mode = modrm >> 6;
    int base = modrm & 7;
    extension_ = modrm >> 3 & 7;
    register_ = DwarfNumber(extension_ | ((rex_ & kRexR) != 0 ? 8 : 0));
    bool has_index = false;
    if (mode != 3 && base == 4) {
      const uint8_t sib = *next_++;
      has_index = (sib >> 3 & 7) != 4 || (rex_ & kRexX) != 0;
      base = sib & 7;
    }
    const int number = DwarfNumber(base | ((rex_ & kRexB) != 0 ? 8 : 0));
    const bool has_base = mode != 0 || base != 5;
    is_relative_to_pc_ = mode == 0 && (modrm & 7) == 5;
    if (mode == 1) displacement_ = Take<int8_t>();
    if (mode == 2 || !has_base) displacement_ = Take<int32_t>();
    if (mode == 3) {
      operand_ = number;
    } else if (has_base && !has_index && !has_segment_ && !short_address_) {
      base_ = number;
    }
  }

  bool IsWide() const { return (rex_ & kRexW) != 0; }
  int RegisterInOpcode() const {
    return DwarfNumber((opcode_ & 7) | ((rex_ & kRexB) != 0 ? 8 : 0));
  }

  void Clobber(std::optional<int> target) {
    if (target) result_.Add(Effect::kClobber, *target);
  }
  void MoveSp(int64_t bytes) { result_.Add(Effect::kMove, kSp, kSp, bytes); }
  void Pop(int target, int64_t more_bytes = 0) {
    result_.Add(Effect::kLoad, target, kSp);
    if (target != kSp) MoveSp(8 + more_bytes);
  }
  void GoTo(Instruction::Flow flow) {
    result_.flow = flow;
    result_.distance = result_.size + immediate_;
  }
  void Leave(Instruction::Flow flow) {
    result_.flow = flow;
    Pop(kPc, immediate_);
  }
  void SetToImmediate(int target) {
    const bool is_exact = !short_operand_ && immediate_ >= 0 && immediate_ <= INT32_MAX;
    result_.Add(is_exact ? Effect::kConstant : Effect::kClobber, target, 0, immediate_);
  }

  // add, or, adc, sbb, and, sub, xor and cmp are numbered from 0 in this order.
  void Calculate(int operation, std::optional<int> target, std::optional<int> source,
                 bool is_immediate) {
    constexpr int kAdd = 0, kSubtract = 5, kCompare = 7;
    if (operation == kCompare || !target) return;
    const int sign = !IsWide() ? 0 : operation == kAdd ? 1 : operation == kSubtract ? -1 : 0;
    if (sign != 0 && is_immediate) {
      result_.Add(Effect::kMove, *target, *target, sign * immediate_);
    } else if (sign != 0 && source) {
      result_.Add(Effect::kAdd, *target, *target, sign, *source);
    } else {
      Clobber(target);
    }
  }

  void InterpretOneByte() {
    if (opcode_ < 0x40) {
      const int operation = opcode_ >> 3, form = opcode_ & 7;
      if (form == 1) Calculate(operation, operand_, register_, false);
      if (form == 3) Calculate(operation, register_, operand_, false);
      if (form == 5) Calculate(operation, 0, std::nullopt, true);
      return;
    }
    // clang-format off
    switch (opcode_) {
      case 0x50 ... 0x57: result_.Add(Effect::kStore, RegisterInOpcode(), kSp, -8); return MoveSp(-8);
      case 0x58 ... 0x5F: return Pop(RegisterInOpcode());
      case 0x68: case 0x6A: case 0x9C: return MoveSp(-8);  // Other pushes.
      case 0x8F: case 0x9D: Clobber(operand_); return MoveSp(8);  // Other pops.
      case 0x63: case 0x69: case 0x6B: return Clobber(register_);  // movsxd and imul
      case 0x70 ... 0x7F: case 0xE0 ... 0xE3: return GoTo(Instruction::kBranch);
      case 0x81: case 0x83: return Calculate(extension_, operand_, std::nullopt, true);
      case 0x87: Clobber(register_); return Clobber(operand_);  // xchg
      case 0x89:  // mov, from the register
        if (!IsWide()) return Clobber(operand_);
        if (operand_) result_.Add(Effect::kMove, *operand_, register_);
        if (base_) result_.Add(Effect::kStore, register_, *base_, displacement_);
        return;
      case 0x8B: case 0x8D:  // mov, to the register, and lea
        if (!IsWide() || !(operand_ || base_)) return Clobber(register_);
        return result_.Add(base_ && opcode_ == 0x8B ? Effect::kLoad : Effect::kMove, register_,
                           base_ ? *base_ : *operand_, displacement_);
      case 0xB8 ... 0xBF: return SetToImmediate(RegisterInOpcode());
      case 0xC1: case 0xD1: case 0xD3: return Clobber(operand_);  // Shifts.
      case 0xC2: case 0xC3: return Leave(Instruction::kReturn);
      case 0xC7: if (operand_) SetToImmediate(*operand_); return;
      case 0xC9: result_.Add(Effect::kMove, kSp, kFp); return Pop(kFp);  // leave
      case 0xE8: return GoTo(Instruction::kCall);
      case 0xE9: case 0xEB: return GoTo(Instruction::kJump);
      case 0xF7: if (extension_ == 2 || extension_ == 3) Clobber(operand_); return;  // not and neg
      case 0xFF: return InterpretFifthGroup();
      default: return;
    }
    // clang-format on
  }

  void InterpretFifthGroup() {
    // clang-format off
    switch (extension_) {
      case 0: case 1: return Clobber(operand_);  // inc and dec
      case 2: return GoTo(Instruction::kCall);
      // A jump through a fixed word is one to another module.
      case 4: return Leave(is_relative_to_pc_ ? Instruction::kReturn : Instruction::kIndirectJump);
      case 6: return MoveSp(-8);
      default: result_.flow = Instruction::kStop;
    }
    // clang-format on
  }

  void InterpretTwoBytes() {
    const bool is_vector = start_[0] == 0xC4 || start_[0] == 0xC5 || start_[0] == 0x62;
    if (is_vector) return;
    if (opcode_ >> 4 == 8) return GoTo(Instruction::kBranch);
    // cmov, imul, movzx and movsx.
    if (opcode_ >> 4 == 4 || opcode_ == 0xAF || (opcode_ & 0xF6) == 0xB6) Clobber(register_);
  }

  const uint8_t* const start_;
  const uint8_t* next_;
  Instruction result_;
  uint8_t rex_ = 0, opcode_ = 0;
  bool short_operand_ = false, short_address_ = false, has_segment_ = false;
  int map_ = 0;  // Of opcodes: 1 for those after 0F, and so on as VEX numbers them.
  // The ModRM byte's middle field, as a part of the opcode and as a register.
  int extension_ = 0, register_ = 0;
  // Its other operand, if that is a register, or the memory at a register plus a displacement.
  std::optional<int> operand_, base_;
  bool is_relative_to_pc_ = false;
  int64_t displacement_ = 0, immediate_ = 0;
};

}  // namespace

Instruction DecodeInstruction(const uint8_t* code) { return X86Decoder(code).Run(); }

}  // namespace gpuprof
#endif
