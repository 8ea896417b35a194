#include "inject/unwind/unwind_table.h"

#include "inject/unwind/dwarf_reader.h"

namespace gpuprof {
namespace {

// DWARF's DW_CFA instructions. The last three hold an operand in their low six bits.
enum Instruction : uint8_t {
  DW_CFA_nop = 0x00,
  DW_CFA_set_loc = 0x01,
  DW_CFA_advance_loc1 = 0x02,
  DW_CFA_advance_loc2 = 0x03,
  DW_CFA_advance_loc4 = 0x04,
  DW_CFA_offset_extended = 0x05,
  DW_CFA_restore_extended = 0x06,
  DW_CFA_undefined = 0x07,
  DW_CFA_same_value = 0x08,
  DW_CFA_register = 0x09,
  DW_CFA_remember_state = 0x0A,
  DW_CFA_restore_state = 0x0B,
  DW_CFA_def_cfa = 0x0C,
  DW_CFA_def_cfa_register = 0x0D,
  DW_CFA_def_cfa_offset = 0x0E,
  DW_CFA_def_cfa_expression = 0x0F,
  DW_CFA_expression = 0x10,
  DW_CFA_offset_extended_sf = 0x11,
  DW_CFA_def_cfa_sf = 0x12,
  DW_CFA_def_cfa_offset_sf = 0x13,
  DW_CFA_val_offset = 0x14,
  DW_CFA_val_offset_sf = 0x15,
  DW_CFA_val_expression = 0x16,
  DW_CFA_AARCH64_negate_ra_state_with_pc = 0x2C,
  DW_CFA_AARCH64_negate_ra_state = 0x2D,
  DW_CFA_GNU_args_size = 0x2E,
  DW_CFA_advance_loc = 0x40,
  DW_CFA_offset = 0x80,
  DW_CFA_restore = 0xC0,
};

// The fields of a CIE that its FDEs depend on.
struct Cie {
  uint64_t code_alignment_factor;
  int64_t data_alignment_factor;
  uint64_t return_address_register;
  uint8_t pointer_encoding;
  bool has_augmentation_data, is_signal_frame;
};

// Returns the address of the last FDE that starts at or before `address`, or 0.
uint64_t FindFde(uint64_t address, const CodeModule& module, MemoryProbe& probe) {
  const uint64_t start = module.eh_frame_header;
  const SearchTable table = SearchTableOf(module, probe);
  uint64_t found = 0;
  for (uint64_t low = 0, high = table.count; low < high;) {
    const uint64_t middle = (low + high) / 2;
    SearchTable::Entry pair;
    if (!probe.Read(table.start + middle * sizeof pair, pair)) return 0;
    if (start + pair.initial_location <= address) {
      found = start + pair.fde;
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return found;
}

// A reader of the CIE or FDE at `start`, from just after its length.
DwarfReader EntryAt(uint64_t start, MemoryProbe& probe) {
  DwarfReader reader(start, UINT64_MAX, probe);
  const auto size = reader.Fixed<uint32_t>();
  return reader.Part(size != UINT32_MAX ? size : reader.Fixed<uint64_t>());
}

// Leaves `entry` at the CIE's initial instructions.
Cie ReadCie(DwarfReader& entry) {
  Cie cie{};
  const auto id = entry.Fixed<uint32_t>();
  const auto version = entry.Fixed<uint8_t>();
  DwarfReader augmentation = entry;
  while (entry.Fixed<char>() != '\0') {
  }
  if (version == 4) entry.Part(2);  // The sizes of an address and a segment.
  cie.code_alignment_factor = entry.Uleb128();
  cie.data_alignment_factor = entry.Sleb128();
  cie.return_address_register = version == 1 ? entry.Fixed<uint8_t>() : entry.Uleb128();

  const auto first = augmentation.Fixed<char>();
  cie.has_augmentation_data = first == 'z';
  if (id != 0 || version > 4 || (first != 'z' && first != '\0')) entry.Fail();
  if (!cie.has_augmentation_data) return cie;
  DwarfReader data = entry.Part(entry.Uleb128());
  while (const auto letter = augmentation.Fixed<char>()) {
    if (letter == 'R') cie.pointer_encoding = data.Fixed<uint8_t>();
    if (letter == 'L') data.Fixed<uint8_t>();
    if (letter == 'P') data.EncodedValue(data.Fixed<uint8_t>());
    if (letter == 'S') cie.is_signal_frame = true;
  }
  if (data.Failed()) entry.Fail();
  return cie;
}

// Runs call frame instructions.
class RowBuilder {
 public:
  RowBuilder(const Cie& cie, uint64_t function_start) : cie_(cie), location_(function_start) {
    row_.return_address_register = cie.return_address_register;
    row_.is_signal_frame = cie.is_signal_frame;
  }

  UnwindRow Run(DwarfReader initial_instructions, DwarfReader fde_instructions, uint64_t address) {
    while (initial_instructions.HasMore()) Execute(initial_instructions);
    initial_ = row_;
    while (fde_instructions.HasMore() && location_ <= address) Execute(fde_instructions);
    if (!initial_instructions.Failed() && !fde_instructions.Failed()) return row_;
    return {.cfa_register = UINT64_MAX, .is_signal_frame = cie_.is_signal_frame};
  }

 private:
  RegisterRule& RuleOf(UnwindRow& row, uint64_t number) {
    if (number == cie_.return_address_register) return row.return_address;
    if (number == arch::kStackPointer) return row.sp;
    return number == arch::kFramePointer ? row.fp : ignored_;
  }

  int64_t Scaled(uint64_t count) const {
    return static_cast<int64_t>(count * cie_.data_alignment_factor);
  }

  static int64_t SkipExpression(DwarfReader& code) {
    const uint64_t start = code.Position();
    code.Part(code.Uleb128());
    return static_cast<int64_t>(start);
  }

  void Advance(uint64_t count) { location_ += count * cie_.code_alignment_factor; }

  void DefineCfa(uint64_t number) {
    row_.cfa_register = number;
    row_.cfa_expression = 0;
  }

  // clang-format off
  void ExecuteOnRegister(uint8_t instruction, uint64_t number, DwarfReader& code) {
    RegisterRule& rule = RuleOf(row_, number);
    switch (instruction) {
      case DW_CFA_offset_extended: rule = {RegisterRule::kOffset, Scaled(code.Uleb128())}; break;
      case DW_CFA_offset_extended_sf: rule = {RegisterRule::kOffset, Scaled(code.Sleb128())}; break;
      case DW_CFA_val_offset: rule = {RegisterRule::kValOffset, Scaled(code.Uleb128())}; break;
      case DW_CFA_val_offset_sf: rule = {RegisterRule::kValOffset, Scaled(code.Sleb128())}; break;
      case DW_CFA_restore_extended: rule = RuleOf(initial_, number); break;
      case DW_CFA_undefined: rule = {RegisterRule::kUndefined}; break;
      case DW_CFA_same_value: rule = {RegisterRule::kSameValue}; break;
      case DW_CFA_register:
        rule = {RegisterRule::kRegister, static_cast<int64_t>(code.Uleb128())};
        break;
      case DW_CFA_expression: rule = {RegisterRule::kExpression, SkipExpression(code)}; break;
      case DW_CFA_val_expression:
        rule = {RegisterRule::kValExpression, SkipExpression(code)};
        break;
      default: code.Fail();
    }
  }

  void Execute(DwarfReader& code) {
    const auto instruction = code.Fixed<uint8_t>();
    const uint8_t operand = instruction & 0x3F;
    switch (instruction > operand ? instruction - operand : instruction) {
      // A walk strips the signature from every return address, so it need not know which are
      // signed.
      case DW_CFA_nop: case DW_CFA_AARCH64_negate_ra_state:
      case DW_CFA_AARCH64_negate_ra_state_with_pc: break;
      case DW_CFA_GNU_args_size: code.Uleb128(); break;
      case DW_CFA_set_loc: location_ = code.EncodedPointer(cie_.pointer_encoding); break;
      case DW_CFA_advance_loc: Advance(operand); break;
      case DW_CFA_advance_loc1: Advance(code.Fixed<uint8_t>()); break;
      case DW_CFA_advance_loc2: Advance(code.Fixed<uint16_t>()); break;
      case DW_CFA_advance_loc4: Advance(code.Fixed<uint32_t>()); break;
      case DW_CFA_offset: ExecuteOnRegister(DW_CFA_offset_extended, operand, code); break;
      case DW_CFA_restore: ExecuteOnRegister(DW_CFA_restore_extended, operand, code); break;
      case DW_CFA_def_cfa_register: DefineCfa(code.Uleb128()); break;
      case DW_CFA_def_cfa: DefineCfa(code.Uleb128()); [[fallthrough]];
      case DW_CFA_def_cfa_offset: row_.cfa_offset = static_cast<int64_t>(code.Uleb128()); break;
      case DW_CFA_def_cfa_sf: DefineCfa(code.Uleb128()); [[fallthrough]];
      case DW_CFA_def_cfa_offset_sf: row_.cfa_offset = Scaled(code.Sleb128()); break;
      case DW_CFA_def_cfa_expression: row_.cfa_expression = SkipExpression(code); break;
      case DW_CFA_remember_state:
        if (depth_ == std::size(remembered_)) return code.Fail();
        remembered_[depth_++] = row_;
        break;
      case DW_CFA_restore_state:
        if (depth_ == 0) return code.Fail();
        row_ = remembered_[--depth_];
        break;
      default: ExecuteOnRegister(instruction, code.Uleb128(), code);
    }
  }
  // clang-format on

  const Cie& cie_;
  uint64_t location_;
  UnwindRow row_{.cfa_register = UINT64_MAX}, initial_{}, remembered_[8];
  size_t depth_ = 0;
  RegisterRule ignored_{};
};

}  // namespace

SearchTable SearchTableOf(const CodeModule& module, MemoryProbe& probe) {
  // The form of .eh_frame_hdr that every linker writes: 32-bit fields and a sorted table.
  struct {
    uint8_t version, eh_frame_ptr_enc, fde_count_enc, table_enc;
    int32_t eh_frame_ptr;
    uint32_t fde_count;
  } header;
  if (!probe.Read(module.eh_frame_header, header) || header.version != 1 ||
      (header.eh_frame_ptr_enc & 0x07) != DW_EH_PE_udata4 ||
      header.fde_count_enc != DW_EH_PE_udata4 ||
      header.table_enc != (DW_EH_PE_datarel | DW_EH_PE_sdata4)) {
    return {};
  }
  return {module.eh_frame_header + sizeof header, header.fde_count};
}

std::optional<UnwindRow> FindUnwindRow(uint64_t address, const CodeModule& module,
                                       MemoryProbe& probe) {
  DwarfReader fde = EntryAt(FindFde(address, module, probe), probe);
  const uint64_t cie_pointer = fde.Position();
  DwarfReader cie_reader = EntryAt(cie_pointer - fde.Fixed<uint32_t>(), probe);
  const Cie cie = ReadCie(cie_reader);
  const uint64_t start = fde.EncodedPointer(cie.pointer_encoding);
  if (address - start >= fde.EncodedValue(cie.pointer_encoding)) return std::nullopt;
  if (cie.has_augmentation_data) fde.Part(fde.Uleb128());
  return RowBuilder(cie, start).Run(cie_reader, fde, address);
}

}  // namespace gpuprof
