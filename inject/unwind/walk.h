// One walk of one stack: see unwinder.h. Async-signal-safe.
#pragma once

#include <optional>
#include <utility>

#include "inject/unwind/code_facts.h"
#include "inject/unwind/last_walk.h"
#include "inject/unwind/unwinder.h"

namespace gpuprof {

class WalkedFrames;

class Walk {
 public:
  // Both keep a reference to their first argument.
  Walk(const ucontext_t& context, StackBounds bounds);
  Walk(const arch::FrameRegisters& registers, StackBounds bounds);
  Walk(const Walk&) = delete;

  // Prepares to walk another thread's stack, of whose registers only pc and sp are known. Returns
  // false if sp is outside the bounds.
  bool AsAnotherThread();

  // Has the walk note the words that it reads. The registers must be on the stack.
  void Collect(ReadSet& read_set);

  // Has the walk stop where it joins the previous one, if `last` is not null.
  void Continue(LastWalk* last, StackBounds bounds);

  std::span<const format::StackFrame> Run(std::span<format::StackFrame> buffer, FrameEnds* ends);

 private:
  // The registers that the fast path follows.
  struct Frame {
    uint64_t pc, sp, fp;
    bool follows_call;

    // A return address is just past its call, which may be the last of its function.
    uint64_t Address() const { return pc - (follows_call ? 1 : 0); }
    CodePlace Place() const { return {pc, sp, follows_call}; }
  };
  enum class Outcome : uint8_t { kByTable, kInferred, kAtRoot, kFailed, kCodeChanged };

  bool IsRunning() const { return context_ != nullptr && !stack_.is_of_another_thread; }
  Outcome Step(AddressInfo& site);
  void TakePlainSteps(AddressInfo& site, WalkedFrames& frames);
  void MoveTo(const Frame& caller);
  void UseInterruptedContext(uint64_t place);

  // The first stage. These leave the walk at its frame.
  bool Apply(const UnwindRule& rule, Frame& caller);
  bool Evaluate(Formula formula, uint64_t anchor, uint64_t& value);
  bool IsOutside(const Frame& caller, const UnwindRule& rule) const;
  void NoteReads(const UnwindRule& rule);
  void NoteFramePointer() {
    if (const auto source = std::exchange(fp_source_, std::nullopt)) stack_.Note(*source);
  }

  // The second.
  bool ApplyWithLibunwind(const UnwindRule& rule, Frame& caller);
  bool ReadOtherRegister(int number, uint64_t& value);
  void RecoverAllRegisters();
  void StartAllRegisters();
  bool StepAllRegisters();
  bool StepAllRegistersByTable(uint64_t address);
  void StepAllRegistersBy(const InferredRule& inferred);

  // For code without tables.
  Outcome StepWithoutTable(AddressInfo& site);
  bool IsRootOfFibre();
  bool FindCaller(const CachedRule& inferred, bool in_module, bool may_check, Frame& caller);
  bool FollowFramePointer(bool may_check, Frame& caller);
  bool FramePointerSkipsNoFrame(const Frame& caller);

  // For registers that are not known.
  void RecoverStackPointer(const UnwindRule& rule);
  void RecoverFramePointer(const UnwindRule& rule);
  bool CouldReturnTo(uint64_t address);

  Frame frame_;
  const ucontext_t* context_ = nullptr;  // The other registers, if this frame was interrupted.
  bool frame_may_be_empty_ = false, fp_is_unknown_ = false, sp_is_unknown_ = false;
  StackReader stack_;
  CodeFacts code_{stack_.probe};
  // The word that frame_.fp came from, until it is in the read set.
  std::optional<uint64_t> fp_source_;

  LastWalk* last_ = nullptr;
  LastWalk::Step step_;  // The one under way.
  bool step_is_repeatable_ = false;

  // The second stage lags behind the first until it is needed, and then catches up. It starts from
  // the latest frame whose registers are all known, which has one of these.
  const ucontext_t* first_context_ = nullptr;
  const arch::FrameRegisters* first_registers_ = nullptr;
  int steps_behind_ = 0;
  bool has_second_stage_ = false, all_follow_call_ = false;
  RegisterPlaces all_;
};

}  // namespace gpuprof
