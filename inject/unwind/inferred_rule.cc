#include "inject/unwind/inferred_rule.h"

#include <algorithm>
#include <bitset>
#include <optional>
#include <span>

#include "inject/unwind/instruction.h"

namespace gpuprof {
namespace {

// A value in terms of the registers and the memory at the start of the path: a base plus
// offsets[0], and for each load, the word at that address plus the next offset.
struct Term {
  // Other bases than registers. Those from kFirstNewStack stand for an sp that has been aligned or
  // moved by an unknown amount, so that what is stored there can still be found.
  static constexpr uint8_t kFirstNewStack = 64, kConstant = 0xFD, kUnknown = 0xFE;
  static constexpr int kMostLoads = 2;

  uint8_t base = kUnknown, loads = 0;
  std::array<int32_t, kMostLoads + 1> offsets{};

  bool operator==(const Term&) const = default;
  bool IsKnown() const { return base != kUnknown; }
  int32_t Offset() const { return offsets[loads]; }

  Term operator+(int64_t more) const {
    Term sum = *this;
    return IsKnown() && !__builtin_add_overflow(Offset(), more, &sum.offsets[loads]) ? sum : Term{};
  }
  Term Loaded() const {
    if (base > arch::kProgramCounter || loads == kMostLoads) return {};
    return {base, static_cast<uint8_t>(loads + 1), offsets};
  }
  // Whether the two differ only by a constant, and this is the lesser.
  bool IsBelow(const Term& other) const {
    return Offset() < other.Offset() && *this + (int64_t{other.Offset()} - Offset()) == other;
  }
};

// The registers and the stack along one path.
class PathState {
 public:
  PathState() {
    for (uint8_t number = 0; number <= arch::kProgramCounter; ++number)
      registers_[number] = {number};
  }

  const Term& Sp() const { return registers_[arch::kStackPointer]; }

  void Apply(const Effect& effect) {
    const Term& base = registers_[effect.base];
    const Term& index = registers_[effect.index];
    // clang-format off
    switch (effect.kind) {
      case Effect::kMove: return Set(effect.target, base + effect.offset);
      case Effect::kLoad: return Set(effect.target, Load(base + effect.offset));
      case Effect::kStore: return Store(base + effect.offset, effect);
      case Effect::kConstant: return Set(effect.target, Term{Term::kConstant} + effect.offset);
      case Effect::kAdd:
        return Set(effect.target, index.base == Term::kConstant
                                      ? base + int64_t{effect.offset} * index.Offset() : Term{});
      case Effect::kClobber: return Set(effect.target, {});
    }
    // clang-format on
  }

  void ForgetCallerSaved() {
    for (uint8_t number = 0; number <= arch::kProgramCounter; ++number) {
      if (number != arch::kStackPointer && number != arch::kFramePointer &&
          std::ranges::count(arch::kCalleeSaved, number) == 0) {
        registers_[number] = {};
      }
    }
  }

  // After a return.
  std::optional<InferredRule> Rule() const {
    InferredRule result{.rule = {.kind = UnwindRule::kCall}};
    UnwindRule& rule = result.rule;
    rule.pc = FormulaOf(arch::kProgramCounter, rule);
    rule.sp = FormulaOf(arch::kStackPointer, rule);
    // What the path itself has pushed is no return address.
    const bool pc_is_below_sp = rule.pc.base == arch::kStackPointer && rule.pc.offset < 0;
    if (pc_is_below_sp || rule.pc.base == InferredRule::kLost ||
        rule.sp.base == InferredRule::kLost || Sp().IsBelow({arch::kStackPointer})) {
      return std::nullopt;
    }
    rule.fp = FormulaOf(arch::kFramePointer, rule);
    for (size_t i = 0; i < arch::kCalleeSaved.size(); ++i) {
      result.callee_saved[i] = FormulaOf(arch::kCalleeSaved[i], rule);
    }
    return result;
  }

 private:
  struct StoredWord {
    Term address, value;
  };

  void Set(int number, Term value) {
    if (number == arch::kStackPointer && !value.IsKnown() && next_stack_ < Term::kConstant) {
      value = {next_stack_++};
    }
    registers_[number] = value;
  }

  StoredWord* Find(const Term& address) {
    const std::span stored(stored_.data(), std::min(stores_, stored_.size()));
    const auto word = std::ranges::find(stored, address, &StoredWord::address);
    return word != stored.end() ? &*word : nullptr;
  }

  Term Load(const Term& address) {
    const StoredWord* word = address.IsKnown() ? Find(address) : nullptr;
    return word != nullptr ? word->value : address.Loaded();
  }

  void Store(const Term& address, const Effect& effect) {
    if (!address.IsKnown()) return;
    const Term& value = registers_[effect.target];
    if (StoredWord* word = Find(address)) {
      word->value = value;
    } else if (effect.base == arch::kStackPointer || effect.base == arch::kFramePointer ||
               address.base == Sp().base || value.base == arch::kStackPointer) {
      // A prologue's stores come first and must stay. Later ones take turns in the second half.
      constexpr size_t kHalf = kMostStores / 2;
      stored_[stores_ < kHalf ? stores_ : kHalf + stores_ % kHalf] = {address, value};
      ++stores_;
    }
  }

  // May give the rule its anchor.
  Formula FormulaOf(int number, UnwindRule& rule) const {
    constexpr Formula kLost{.base = InferredRule::kLost};
    const Term& term = registers_[number];
    if (term.base >= arch::kProgramCounter) return kLost;
    const bool ends_in_load = term.loads > 0 && term.Offset() == 0;
    const int inner_loads = term.loads - (ends_in_load ? 1 : 0);
    if (inner_loads == 0) return {term.offsets[0], term.base, ends_in_load};
    const bool has_other_anchor =
        rule.has_anchor && (rule.anchor.base != term.base || rule.anchor.offset != term.offsets[0]);
    if (inner_loads > 1 || has_other_anchor) return kLost;
    rule.has_anchor = true;
    rule.anchor = {term.offsets[0], term.base, true};
    return {term.offsets[1], Formula::kAnchor, ends_in_load};
  }

  static constexpr size_t kMostStores = 40;

  std::array<Term, arch::kProgramCounter + 1> registers_;
  std::array<StoredWord, kMostStores> stored_;
  size_t stores_ = 0;
  uint8_t next_stack_ = Term::kFirstNewStack;
};

Instruction FetchInstruction(uint64_t pc, MemoryProbe& probe) {
  if (probe.IsReadable(pc, Instruction::kBytesRead)) [[likely]] {
    return DecodeInstruction(reinterpret_cast<const uint8_t*>(pc));
  }
  uint8_t code[Instruction::kBytesRead] = {};
  size_t size = 0;
  while (size < sizeof code && probe.Read(pc + size, code[size])) ++size;
  const Instruction instruction = DecodeInstruction(code);
  return instruction.size <= size ? instruction : Instruction{.flow = Instruction::kStop};
}

// A depth-first search that needs no stack of states: at a dead end it bars the last turn that it
// took, and starts again.
class PathSearch {
 public:
  PathSearch(CodePlace start, bool follows_any_call, MemoryProbe& probe, size_t& budget)
      : start_(start), follows_any_call_(follows_any_call), probe_(probe), budget_(budget) {}

  InferredRule Run() {
    for (;;) {
      last_turn_.reset();
      if (const std::optional<InferredRule> rule = FollowPath()) return *rule;
      if (!last_turn_ || budget_ == 0) return {};
      barred_[*last_turn_] = true;
    }
  }

 private:
  static constexpr unsigned kBranchBits = 12;

  // The call that was made with the least on the stack.
  struct Call {
    Term sp;
    std::optional<size_t> turn_before;
  };

  std::optional<InferredRule> FollowPath() {
    PathState state;
    std::optional<Call> call;
    bool has_just_popped = false;
    taken_.reset();
    if (start_.follows_call) PassCall(state, call);
    for (uint64_t pc = start_.pc; budget_ != 0; --budget_) {
      const Instruction instruction = FetchInstruction(pc, probe_);
      const Instruction::Flow flow = instruction.flow;
      if (flow == Instruction::kStop || (flow == Instruction::kIndirectJump && !has_just_popped)) {
        break;
      }
      const bool returns = flow == Instruction::kReturn || flow == Instruction::kIndirectJump;
      if (returns && call && HasLeftFunction(*call, state.Sp())) {
        last_turn_ = call->turn_before;
        break;
      }
      for (const Effect& effect : std::span(instruction.effects).first(instruction.effect_count)) {
        const Term sp = state.Sp();
        state.Apply(effect);
        if (effect.target == arch::kStackPointer) has_just_popped = sp.IsBelow(state.Sp());
      }
      if (returns) return state.Rule();
      if (flow != Instruction::kNext) has_just_popped = false;
      if (flow == Instruction::kCall) {
        if (!follows_any_call_ && MayEndFunction(pc + instruction.size)) break;
        PassCall(state, call);
      }
      const bool may_jump = flow == Instruction::kBranch || flow == Instruction::kJump;
      const std::optional<bool> jumps = may_jump ? Turn(pc, instruction) : false;
      if (!jumps) break;
      pc += *jumps ? instruction.distance : instruction.size;
    }
    return std::nullopt;
  }

  // Compilers align functions, so one that ends in a call is followed by padding or a boundary.
  bool MayEndFunction(uint64_t after_call) {
    return after_call % 16 == 0 || FetchInstruction(after_call, probe_).is_padding;
  }

  void PassCall(PathState& state, std::optional<Call>& call) const {
    state.ForgetCallerSaved();
    if (!call || !state.Sp().IsBelow(call->sp)) call = {state.Sp(), last_turn_};
  }

  // A call that never returns is followed by some other function, which then seems to return with
  // the stack pointer of that call. On x86-64 a true return can do so only if it is not aligned.
  bool HasLeftFunction(const Call& call, const Term& sp) const {
    const bool is_unaligned =
        sp.base == arch::kStackPointer && sp.loads == 0 && (start_.sp + sp.Offset()) % 16 != 0;
    return sp == call.sp && !is_unaligned;
  }

  // Whether to jump, or nothing if both ways are used up. Going forwards leaves loops soonest.
  std::optional<bool> Turn(uint64_t pc, const Instruction& instruction) {
    const size_t branch = (pc - start_.pc) * 0x9E3779B97F4A7C15 >> (64 - kBranchBits);
    if (instruction.flow == Instruction::kJump) {
      // Every loop has a jump backwards, but a path may pass that twice on its way to an exit.
      for (const size_t turn : {2 * branch, 2 * branch + 1}) {
        if (instruction.distance > 0 || !taken_[turn]) return taken_[turn] = true;
      }
      return std::nullopt;
    }
    for (const bool jumps : {instruction.distance > 0, instruction.distance <= 0}) {
      const size_t turn = 2 * branch + (jumps ? 1 : 0);
      if (barred_[turn] || taken_[turn]) continue;
      taken_[turn] = true;
      last_turn_ = turn;
      return jumps;
    }
    return std::nullopt;
  }

  const CodePlace start_;
  const bool follows_any_call_;
  MemoryProbe& probe_;
  size_t& budget_;
  // Two for each branch, by a hash of its address. A collision only closes a way.
  std::bitset<2 << kBranchBits> barred_, taken_;
  std::optional<size_t> last_turn_;
};

}  // namespace

InferredRule InferRule(CodePlace place, MemoryProbe& probe, size_t& budget) {
  // First without the calls that may never return, since the code after those only misleads.
  const size_t kept = budget / 2;
  budget -= kept;
  const InferredRule rule = PathSearch(place, false, probe, budget).Run();
  budget += kept;
  return rule.rule.kind != UnwindRule::kNoTable ? rule
                                                : PathSearch(place, true, probe, budget).Run();
}

uint64_t ReachOfRule(const InferredRule& inferred, uint64_t pc, uint64_t limit,
                     MemoryProbe& probe) {
  std::bitset<256> is_used;
  const UnwindRule& rule = inferred.rule;
  for (const Formula formula : {rule.sp, rule.fp, rule.pc}) is_used[formula.base] = true;
  for (const Formula formula : inferred.callee_saved) is_used[formula.base] = true;
  if (rule.has_anchor) is_used[rule.anchor.base] = true;
  // Once a register has been copied, an instruction that the decoder passes over may change it.
  const auto touches = [&](const Effect& effect) {
    return is_used[effect.target] || (effect.kind == Effect::kMove && is_used[effect.base]);
  };
  while (pc < limit) {
    const Instruction instruction = FetchInstruction(pc, probe);
    if ((instruction.flow != Instruction::kNext && instruction.flow != Instruction::kBranch) ||
        std::ranges::any_of(std::span(instruction.effects).first(instruction.effect_count),
                            touches)) {
      return pc + 1;
    }
    pc += instruction.size;
  }
  return limit;
}

}  // namespace gpuprof
