#include "inject/unwind/unwind_rule.h"

#include <optional>
#include <utility>

#include "inject/unwind/dwarf_reader.h"
#include "inject/unwind/unwind_table.h"

namespace gpuprof {
namespace {

// The DW_OP operations that compilers, linkers and hand-written code use to describe frames.
enum Operation : uint8_t {
  DW_OP_deref = 0x06,
  DW_OP_const1u = 0x08,
  DW_OP_const1s = 0x09,
  DW_OP_const2u = 0x0A,
  DW_OP_const2s = 0x0B,
  DW_OP_const4u = 0x0C,
  DW_OP_const4s = 0x0D,
  DW_OP_constu = 0x10,
  DW_OP_consts = 0x11,
  DW_OP_drop = 0x13,
  DW_OP_and = 0x1A,
  DW_OP_minus = 0x1C,
  DW_OP_plus = 0x22,
  DW_OP_plus_uconst = 0x23,
  DW_OP_shl = 0x24,
  DW_OP_ge = 0x2A,
  DW_OP_lit0 = 0x30,
  DW_OP_breg0 = 0x70,
  DW_OP_bregx = 0x92,
};

// A base, as in a Formula, plus an offset. What cannot be said in this way is kUnknown.
struct Value {
  static constexpr uint8_t kConstant = 0xFE, kUnknown = 0xFD;
  uint8_t base = kUnknown;
  uint64_t offset = 0;

  Value operator+(uint64_t more) const { return {base, offset + more}; }
};

Value Constant(uint64_t number) { return {Value::kConstant, number}; }

Value Combine(uint8_t operation, Value left, Value right) {
  if (operation == DW_OP_plus && left.base == Value::kConstant) std::swap(left, right);
  if (right.base != Value::kConstant) return {};
  if (operation == DW_OP_plus) return left + right.offset;
  if (operation == DW_OP_minus) return left + -right.offset;
  if (left.base != Value::kConstant) return {};
  if (operation == DW_OP_and) return Constant(left.offset & right.offset);
  if (operation == DW_OP_shl && right.offset < 64) return Constant(left.offset << right.offset);
  if (operation != DW_OP_ge) return {};
  return Constant(static_cast<int64_t>(left.offset) >= static_cast<int64_t>(right.offset) ? 1 : 0);
}

std::optional<Formula> FormulaFor(Value value, bool load) {
  const auto offset = static_cast<int64_t>(value.offset);
  const bool has_base = value.base != Value::kUnknown && value.base != Value::kConstant;
  if (!has_base || !std::in_range<int32_t>(offset)) return std::nullopt;
  return Formula{static_cast<int32_t>(offset), value.base, load};
}

// Evaluates a row symbolically, with registers that are only names, so that the rule holds for any
// stack.
class RowTranslator {
 public:
  RowTranslator(uint64_t address, MemoryProbe& probe) : address_(address), probe_(probe) {}

  UnwindRule Run(const UnwindRow& row) {
    if (row.return_address.kind == RegisterRule::kUndefined)
      return {.kind = UnwindRule::kOutermost};
    cfa_ = row.cfa_expression != 0 ? Evaluate(row.cfa_expression)
                                   : Register(row.cfa_register) + row.cfa_offset;
    const auto sp = Restore(row.sp, cfa_);
    const auto fp = Restore(row.fp, Register(arch::kFramePointer));
    const auto pc = Restore(row.return_address, Register(row.return_address_register));
    const auto kind = row.is_signal_frame ? UnwindRule::kSignal : UnwindRule::kCall;
    if (!sp || !fp || !pc) return {.kind = kind, .needs_libunwind = true};
    return {.kind = kind,
            .has_anchor = anchor_.has_value(),
            .anchor = anchor_.value_or(Formula{}),
            .sp = *sp,
            .fp = *fp,
            .pc = *pc};
  }

 private:
  Value Register(uint64_t number) const {
    if (number == arch::kProgramCounter) return Constant(address_);
    return {number < arch::kProgramCounter ? static_cast<uint8_t>(number) : Value::kUnknown};
  }

  // A rule has room for one load that others build on.
  Value Load(Value place) {
    if (anchor_) return {};
    anchor_ = FormulaFor(place, true);
    return {anchor_ ? Formula::kAnchor : Value::kUnknown};
  }

  Value Evaluate(uint64_t expression) {
    DwarfReader whole(expression, UINT64_MAX, probe_);
    DwarfReader code = whole.Part(whole.Uleb128());
    Value stack[8] = {cfa_};
    size_t depth = 1;
    const auto pop = [&] { return depth > 0 ? stack[--depth] : Value{}; };
    const auto perform = [&](uint8_t operation) -> Value {
      if (operation >= DW_OP_lit0 && operation < DW_OP_lit0 + 32) {
        return Constant(operation - DW_OP_lit0);
      }
      if ((operation >= DW_OP_breg0 && operation < DW_OP_breg0 + 32) || operation == DW_OP_bregx) {
        const Value base =
            Register(operation == DW_OP_bregx ? code.Uleb128() : operation - DW_OP_breg0);
        return base + code.Sleb128();
      }
      // clang-format off
      switch (operation) {
        case DW_OP_deref: return Load(pop());
        case DW_OP_const1u: return Constant(code.Fixed<uint8_t>());
        case DW_OP_const1s: return Constant(code.Fixed<int8_t>());
        case DW_OP_const2u: return Constant(code.Fixed<uint16_t>());
        case DW_OP_const2s: return Constant(code.Fixed<int16_t>());
        case DW_OP_const4u: return Constant(code.Fixed<uint32_t>());
        case DW_OP_const4s: return Constant(code.Fixed<int32_t>());
        case DW_OP_constu: return Constant(code.Uleb128());
        case DW_OP_consts: return Constant(code.Sleb128());
        case DW_OP_drop: pop(); return pop();
        case DW_OP_plus_uconst: return pop() + code.Uleb128();
        case DW_OP_and: case DW_OP_minus: case DW_OP_plus: case DW_OP_shl: case DW_OP_ge: {
          const Value right = pop();
          return Combine(operation, pop(), right);
        }
        default: code.Fail(); return {};
      }
      // clang-format on
    };
    while (code.HasMore()) {
      if (depth == std::size(stack)) return {};
      const Value result = perform(code.Fixed<uint8_t>());
      stack[depth++] = result;
    }
    return code.Failed() ? Value{} : pop();
  }

  std::optional<Formula> Restore(RegisterRule rule, Value by_default) {
    // clang-format off
    switch (rule.kind) {
      case RegisterRule::kOffset: return FormulaFor(cfa_ + rule.operand, true);
      case RegisterRule::kValOffset: return FormulaFor(cfa_ + rule.operand, false);
      case RegisterRule::kRegister: return FormulaFor(Register(rule.operand), false);
      case RegisterRule::kExpression: return FormulaFor(Evaluate(rule.operand), true);
      case RegisterRule::kValExpression: return FormulaFor(Evaluate(rule.operand), false);
      default: return FormulaFor(by_default, false);
    }
    // clang-format on
  }

  uint64_t address_;
  MemoryProbe& probe_;
  Value cfa_;
  std::optional<Formula> anchor_;
};

}  // namespace

PlainRule PlainRule::Of(const UnwindRule& rule) {
  const uint8_t base = rule.sp.base;
  const auto place_of = [&](Formula formula) -> int16_t {
    const int64_t distance = int64_t{formula.offset} - rule.sp.offset;
    return formula.load && formula.base == base && std::in_range<int16_t>(distance) ? distance : 0;
  };
  const bool fits = rule.kind == UnwindRule::kCall && !rule.needs_libunwind && !rule.has_anchor &&
                    !rule.sp.load && (base == arch::kStackPointer || base == arch::kFramePointer) &&
                    rule.sp.offset >= 0 && rule.sp.offset < 1 << 30 &&
                    (rule.KeepsFramePointer() || place_of(rule.fp) != 0);
  if (!fits) return {};
  return {rule.sp.offset, base == arch::kFramePointer, place_of(rule.pc), place_of(rule.fp)};
}

UnwindRule DeriveUnwindRule(uint64_t address, const CodeModule& module, MemoryProbe& probe) {
  const std::optional<UnwindRow> row = FindUnwindRow(address, module, probe);
  return row ? RowTranslator(address, probe).Run(*row) : UnwindRule{};
}

}  // namespace gpuprof
