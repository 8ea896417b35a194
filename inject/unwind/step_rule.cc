#include "inject/unwind/step_rule.h"

#include <optional>
#include <utility>

#include "inject/unwind/table_reader.h"
#include "inject/unwind/unwind_table.h"

namespace gpuprof {
namespace {

// The DW_OP operations that compilers, linkers and hand-written code use to describe frames.
enum Operation : uint8_t {
  kLoad = 0x06,
  kByte = 0x08,
  kSignedByte = 0x09,
  kShort = 0x0A,
  kSignedShort = 0x0B,
  kInt = 0x0C,
  kSignedInt = 0x0D,
  kUnsigned = 0x10,
  kSigned = 0x11,
  kDrop = 0x13,
  kAnd = 0x1A,
  kMinus = 0x1C,
  kPlus = 0x22,
  kPlusConstant = 0x23,
  kShiftLeft = 0x24,
  kAtLeast = 0x2A,
  kFirstLiteral = 0x30,
  kFirstRegister = 0x70,
  kAnyRegister = 0x92,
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
  if (operation == kPlus && left.base == Value::kConstant) std::swap(left, right);
  if (right.base != Value::kConstant) return {};
  if (operation == kPlus) return left + right.offset;
  if (operation == kMinus) return left + -right.offset;
  if (left.base != Value::kConstant) return {};
  if (operation == kAnd) return Constant(left.offset & right.offset);
  if (operation == kShiftLeft && right.offset < 64) return Constant(left.offset << right.offset);
  if (operation != kAtLeast) return {};
  return Constant(static_cast<int64_t>(left.offset) >= static_cast<int64_t>(right.offset) ? 1 : 0);
}

std::optional<Formula> FormulaFor(Value value, bool load) {
  const auto offset = static_cast<int64_t>(value.offset);
  const bool has_base = value.base != Value::kUnknown && value.base != Value::kConstant;
  if (!has_base || !std::in_range<int32_t>(offset)) return std::nullopt;
  return Formula{static_cast<int32_t>(offset), value.base, load};
}

// Works through a row with registers that are only names, so that the result holds for any stack.
class Translation {
 public:
  Translation(uint64_t address, MemoryProbe& probe) : address_(address), probe_(probe) {}

  StepRule Run(const UnwindRow& row) {
    if (row.return_address.kind == RegisterRule::kUndefined) return {.kind = StepRule::kOutermost};
    cfa_ = row.cfa_expression != 0 ? Evaluate(row.cfa_expression)
                                   : Register(row.cfa_register) + row.cfa_offset;
    const auto sp = Restore(row.sp, cfa_);
    const auto fp = Restore(row.fp, Register(arch::kFramePointer));
    const auto pc = Restore(row.return_address, Register(row.return_register));
    if (!sp || !fp || !pc) return {};
    return {.kind = row.is_signal_frame ? StepRule::kSignal : StepRule::kCall,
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
    TableReader whole(expression, UINT64_MAX, probe_);
    TableReader code = whole.Part(whole.Unsigned());
    Value stack[8] = {cfa_};
    size_t depth = 1;
    const auto pop = [&] { return depth > 0 ? stack[--depth] : Value{}; };
    const auto perform = [&](uint8_t operation) -> Value {
      if (operation >= kFirstLiteral && operation < kFirstLiteral + 32) {
        return Constant(operation - kFirstLiteral);
      }
      if ((operation >= kFirstRegister && operation < kFirstRegister + 32) ||
          operation == kAnyRegister) {
        const Value base =
            Register(operation == kAnyRegister ? code.Unsigned() : operation - kFirstRegister);
        return base + code.Signed();
      }
      // clang-format off
      switch (operation) {
        case kLoad: return Load(pop());
        case kByte: return Constant(code.Fixed<uint8_t>());
        case kSignedByte: return Constant(code.Fixed<int8_t>());
        case kShort: return Constant(code.Fixed<uint16_t>());
        case kSignedShort: return Constant(code.Fixed<int16_t>());
        case kInt: return Constant(code.Fixed<uint32_t>());
        case kSignedInt: return Constant(code.Fixed<int32_t>());
        case kUnsigned: return Constant(code.Unsigned());
        case kSigned: return Constant(code.Signed());
        case kDrop: pop(); return pop();
        case kPlusConstant: return pop() + code.Unsigned();
        case kAnd: case kMinus: case kPlus: case kShiftLeft: case kAtLeast: {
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
      case RegisterRule::kAtOffset: return FormulaFor(cfa_ + rule.operand, true);
      case RegisterRule::kIsOffset: return FormulaFor(cfa_ + rule.operand, false);
      case RegisterRule::kInRegister: return FormulaFor(Register(rule.operand), false);
      case RegisterRule::kAtExpression: return FormulaFor(Evaluate(rule.operand), true);
      case RegisterRule::kIsExpression: return FormulaFor(Evaluate(rule.operand), false);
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

StepRule DeriveStepRule(uint64_t address, const Module& module, MemoryProbe& probe) {
  const std::optional<UnwindRow> row = FindUnwindRow(address, module, probe);
  return row ? Translation(address, probe).Run(*row) : StepRule{};
}

}  // namespace gpuprof
