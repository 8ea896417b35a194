#include "inject/unwind/unwind_table.h"

#include "inject/unwind/table_reader.h"

namespace gpuprof {
namespace {

// DWARF's DW_CFA instructions. The last three hold an operand in their low six bits.
enum Instruction : uint8_t {
  kNothing = 0x00,
  kSetLocation = 0x01,
  kAdvance1 = 0x02,
  kAdvance2 = 0x03,
  kAdvance4 = 0x04,
  kOffsetExtended = 0x05,
  kRestoreExtended = 0x06,
  kUndefine = 0x07,
  kSameValue = 0x08,
  kRegister = 0x09,
  kRememberState = 0x0A,
  kRestoreState = 0x0B,
  kDefineCfa = 0x0C,
  kDefineCfaRegister = 0x0D,
  kDefineCfaOffset = 0x0E,
  kDefineCfaExpression = 0x0F,
  kExpression = 0x10,
  kOffsetSigned = 0x11,
  kDefineCfaSigned = 0x12,
  kDefineCfaOffsetSigned = 0x13,
  kValueOffset = 0x14,
  kValueOffsetSigned = 0x15,
  kValueExpression = 0x16,
  kToggleSigningWithPc = 0x2C,
  kToggleSigning = 0x2D,
  kArgumentsSize = 0x2E,
  kAdvance = 0x40,
  kOffset = 0x80,
  kRestore = 0xC0,
};

// A CIE: what the entries of many functions share.
struct Common {
  uint64_t code_factor;
  int64_t data_factor;
  uint64_t return_register;
  uint8_t pointer_encoding;
  bool has_augmentation, is_signal_frame;
};

// The address of the last function's entry that starts at or before `address`, or 0.
uint64_t FindEntry(uint64_t address, uint64_t start, MemoryProbe& probe) {
  // The form of .eh_frame_hdr that every linker writes: 32-bit fields and a sorted table.
  struct {
    uint8_t version, frame_encoding, count_encoding, table_encoding;
    int32_t frame;
    uint32_t count;
  } header;
  constexpr uint8_t kUnsigned32 = 0x03, kSigned32 = 0x0B, kRelativeToHeader = 0x30;
  if (!probe.Read(start, header) || header.version != 1 ||
      (header.frame_encoding & 0x07) != kUnsigned32 || header.count_encoding != kUnsigned32 ||
      header.table_encoding != (kRelativeToHeader | kSigned32)) {
    return 0;
  }
  uint64_t found = 0;
  for (uint64_t low = 0, high = header.count; low < high;) {
    const uint64_t middle = (low + high) / 2;
    struct {
      int32_t code, entry;
    } pair;
    if (!probe.Read(start + sizeof header + middle * sizeof pair, pair)) return 0;
    if (start + pair.code <= address) {
      found = start + pair.entry;
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return found;
}

TableReader EntryAt(uint64_t start, MemoryProbe& probe) {
  TableReader reader(start, UINT64_MAX, probe);
  const auto size = reader.Fixed<uint32_t>();
  return reader.Part(size != UINT32_MAX ? size : reader.Fixed<uint64_t>());
}

// Leaves `entry` at its instructions.
Common ReadCommon(TableReader& entry) {
  Common common{};
  const auto id = entry.Fixed<uint32_t>();
  const auto version = entry.Fixed<uint8_t>();
  TableReader letters = entry;
  while (entry.Fixed<char>() != '\0') {
  }
  if (version == 4) entry.Part(2);  // The sizes of an address and a segment.
  common.code_factor = entry.Unsigned();
  common.data_factor = entry.Signed();
  common.return_register = version == 1 ? entry.Fixed<uint8_t>() : entry.Unsigned();

  const auto first = letters.Fixed<char>();
  common.has_augmentation = first == 'z';
  if (id != 0 || version > 4 || (first != 'z' && first != '\0')) entry.Fail();
  if (!common.has_augmentation) return common;
  TableReader data = entry.Part(entry.Unsigned());
  while (const auto letter = letters.Fixed<char>()) {
    if (letter == 'R') common.pointer_encoding = data.Fixed<uint8_t>();
    if (letter == 'L') data.Fixed<uint8_t>();
    if (letter == 'P') data.Number(data.Fixed<uint8_t>());
    if (letter == 'S') common.is_signal_frame = true;
  }
  if (data.Failed()) entry.Fail();
  return common;
}

class RowBuilder {
 public:
  RowBuilder(const Common& common, uint64_t function_start)
      : common_(common), location_(function_start) {
    row_.return_register = common.return_register;
    row_.is_signal_frame = common.is_signal_frame;
  }

  std::optional<UnwindRow> Run(TableReader initial, TableReader own, uint64_t address) {
    while (initial.HasMore()) Execute(initial);
    initial_ = row_;
    while (own.HasMore() && location_ <= address) Execute(own);
    return initial.Failed() || own.Failed() ? std::nullopt : std::optional(row_);
  }

 private:
  RegisterRule& RuleOf(UnwindRow& row, uint64_t number) {
    if (number == common_.return_register) return row.return_address;
    if (number == arch::kStackPointer) return row.sp;
    return number == arch::kFramePointer ? row.fp : ignored_;
  }

  int64_t Scaled(uint64_t count) const { return static_cast<int64_t>(count * common_.data_factor); }

  static int64_t SkipExpression(TableReader& code) {
    const uint64_t start = code.Position();
    code.Part(code.Unsigned());
    return static_cast<int64_t>(start);
  }

  void Advance(uint64_t count) { location_ += count * common_.code_factor; }

  void DefineCfa(uint64_t number) {
    row_.cfa_register = number;
    row_.cfa_expression = 0;
  }

  // clang-format off
  void ExecuteOnRegister(uint8_t instruction, uint64_t number, TableReader& code) {
    RegisterRule& rule = RuleOf(row_, number);
    switch (instruction) {
      case kOffsetExtended: rule = {RegisterRule::kAtOffset, Scaled(code.Unsigned())}; break;
      case kOffsetSigned: rule = {RegisterRule::kAtOffset, Scaled(code.Signed())}; break;
      case kValueOffset: rule = {RegisterRule::kIsOffset, Scaled(code.Unsigned())}; break;
      case kValueOffsetSigned: rule = {RegisterRule::kIsOffset, Scaled(code.Signed())}; break;
      case kRestoreExtended: rule = RuleOf(initial_, number); break;
      case kUndefine: rule = {RegisterRule::kUndefined}; break;
      case kSameValue: rule = {RegisterRule::kUnchanged}; break;
      case kRegister: rule = {RegisterRule::kInRegister, static_cast<int64_t>(code.Unsigned())}; break;
      case kExpression: rule = {RegisterRule::kAtExpression, SkipExpression(code)}; break;
      case kValueExpression: rule = {RegisterRule::kIsExpression, SkipExpression(code)}; break;
      default: code.Fail();
    }
  }

  void Execute(TableReader& code) {
    const auto instruction = code.Fixed<uint8_t>();
    const uint8_t operand = instruction & 0x3F;
    switch (instruction > operand ? instruction - operand : instruction) {
      // A walk strips every return address, whether it is signed or not.
      case kNothing: case kToggleSigning: case kToggleSigningWithPc: break;
      case kArgumentsSize: code.Unsigned(); break;
      case kSetLocation: location_ = code.Pointer(common_.pointer_encoding); break;
      case kAdvance: Advance(operand); break;
      case kAdvance1: Advance(code.Fixed<uint8_t>()); break;
      case kAdvance2: Advance(code.Fixed<uint16_t>()); break;
      case kAdvance4: Advance(code.Fixed<uint32_t>()); break;
      case kOffset: ExecuteOnRegister(kOffsetExtended, operand, code); break;
      case kRestore: ExecuteOnRegister(kRestoreExtended, operand, code); break;
      case kDefineCfaRegister: DefineCfa(code.Unsigned()); break;
      case kDefineCfa: DefineCfa(code.Unsigned()); [[fallthrough]];
      case kDefineCfaOffset: row_.cfa_offset = static_cast<int64_t>(code.Unsigned()); break;
      case kDefineCfaSigned: DefineCfa(code.Unsigned()); [[fallthrough]];
      case kDefineCfaOffsetSigned: row_.cfa_offset = Scaled(code.Signed()); break;
      case kDefineCfaExpression: row_.cfa_expression = SkipExpression(code); break;
      case kRememberState:
        if (depth_ == std::size(remembered_)) return code.Fail();
        remembered_[depth_++] = row_;
        break;
      case kRestoreState:
        if (depth_ == 0) return code.Fail();
        row_ = remembered_[--depth_];
        break;
      default: ExecuteOnRegister(instruction, code.Unsigned(), code);
    }
  }
  // clang-format on

  const Common& common_;
  uint64_t location_;
  UnwindRow row_{.cfa_register = UINT64_MAX}, initial_{}, remembered_[8];
  size_t depth_ = 0;
  RegisterRule ignored_{};
};

}  // namespace

std::optional<UnwindRow> FindUnwindRow(uint64_t address, const Module& module, MemoryProbe& probe) {
  TableReader entry = EntryAt(FindEntry(address, module.eh_frame_header, probe), probe);
  const uint64_t link = entry.Position();
  TableReader shared = EntryAt(link - entry.Fixed<uint32_t>(), probe);
  const Common common = ReadCommon(shared);
  const uint64_t start = entry.Pointer(common.pointer_encoding);
  if (address - start >= entry.Number(common.pointer_encoding)) return std::nullopt;
  if (common.has_augmentation) entry.Part(entry.Unsigned());
  return RowBuilder(common, start).Run(shared, entry, address);
}

}  // namespace gpuprof
