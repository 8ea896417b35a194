// A walk's second stage, which follows all registers for the few frames whose rules need them.
#include <utility>

#include "inject/unwind/libunwind_step.h"
#include "inject/unwind/walk.h"

namespace gpuprof {

// Brings all_ up to the present frame.
void Walk::RecoverAllRegisters() {
  if (!std::exchange(has_second_stage_, true)) StartAllRegisters();
  // The first stage has already noted the words that these steps depend on.
  ReadSet* const read_set = std::exchange(stack_.read_set, nullptr);
  while (steps_behind_ > 0 && StepAllRegisters()) --steps_behind_;
  stack_.read_set = read_set;
  const bool agrees = steps_behind_ == 0 && all_[arch::kProgramCounter].word == frame_.pc &&
                      all_[arch::kStackPointer].word == frame_.sp;
  if (!agrees) {
    // The frames from here on may still save what a later one needs.
    all_ = {};
    all_[arch::kProgramCounter] = {RegisterPlace::kValue, frame_.pc};
    all_[arch::kStackPointer] = {RegisterPlace::kValue, frame_.sp};
    if (!fp_is_unknown_) all_[arch::kFramePointer] = {RegisterPlace::kValue, frame_.fp};
    if (read_set != nullptr) NoteFramePointer();
    all_follow_call_ = frame_.follows_call;
    steps_behind_ = 0;
  }
}

void Walk::StartAllRegisters() {
  all_follow_call_ = false;
  all_ = {};
  if (first_context_ != nullptr) {
    for (int number = 0; number <= arch::kProgramCounter; ++number) {
      all_[number] = {RegisterPlace::kValue, arch::RegisterOf(*first_context_, number)};
    }
    return;
  }
  all_[arch::kProgramCounter] = {RegisterPlace::kValue, first_registers_->pc};
  all_[arch::kStackPointer] = {RegisterPlace::kValue, first_registers_->sp};
  if (stack_.is_of_another_thread) return;
  const auto place_of = [&](const uint64_t& word) {
    return stack_.read_set != nullptr
               ? RegisterPlace{RegisterPlace::kSaved, reinterpret_cast<uint64_t>(&word)}
               : RegisterPlace{RegisterPlace::kValue, word};
  };
  all_[arch::kFramePointer] = place_of(first_registers_->fp);
  for (size_t i = 0; i < arch::kCalleeSaved.size(); ++i) {
    all_[arch::kCalleeSaved[i]] = place_of(first_registers_->callee_saved[i]);
  }
}

bool Walk::StepAllRegisters() {
  const Frame frame{all_[arch::kProgramCounter].word, all_[arch::kStackPointer].word, 0,
                    all_follow_call_};
  const UnwindRule::Kind kind = code_.InfoAt(frame.Address()).rule.kind;
  all_follow_call_ = kind != UnwindRule::kSignal;
  if (kind != UnwindRule::kNoTable) return StepAllRegistersByTable(frame.Address());
  CachedRule inferred;
  if (!code_.FindInferredRule(frame.Place(), inferred) ||
      inferred.rule.kind == UnwindRule::kNoTable) {
    return false;
  }
  StepAllRegistersBy(inferred);
  return true;
}

bool Walk::StepAllRegistersByTable(uint64_t address) {
  const std::optional<CodeModule> module = FindModule(address, code_.Epoch(), stack_.probe);
  if (!module) return false;
  // The first stage has read these tables, and a frame of our own thread keeps them loaded.
  if (!stack_.is_of_another_thread) stack_.probe.Trust(module->tables_start, module->tables_end);
  return StepWithLibunwind(address, *module, all_, stack_);
}

void Walk::StepAllRegistersBy(const InferredRule& inferred) {
  const UnwindRule& rule = inferred.rule;
  RegisterPlace anchor{};
  const auto place_of = [&](Formula formula) -> RegisterPlace {
    if (formula.base == InferredRule::kLost) return {};
    const RegisterPlace base = formula.base == Formula::kAnchor ? anchor : all_[formula.base];
    if (formula.offset == 0 && !formula.load) return base;
    uint64_t word = 0;
    if (!stack_.Read(base, word)) return {};
    return {formula.load ? RegisterPlace::kSaved : RegisterPlace::kValue, word + formula.offset};
  };
  if (rule.has_anchor) anchor = place_of(rule.anchor);
  RegisterPlaces caller{};
  uint64_t pc = 0, sp = 0;
  stack_.Read(place_of(rule.pc), pc);
  stack_.Read(place_of(rule.sp), sp);
  caller[arch::kProgramCounter] = {RegisterPlace::kValue, arch::PlainAddress(pc)};
  caller[arch::kStackPointer] = {RegisterPlace::kValue, sp};
  caller[arch::kFramePointer] = place_of(rule.fp);
  for (size_t i = 0; i < arch::kCalleeSaved.size(); ++i) {
    caller[arch::kCalleeSaved[i]] = place_of(inferred.callee_saved[i]);
  }
  all_ = caller;
}

}  // namespace gpuprof
