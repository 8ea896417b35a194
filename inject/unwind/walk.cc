#include "inject/unwind/walk.h"

#include <algorithm>
#include <utility>

namespace gpuprof {
namespace {

using format::StackFrame;

constexpr UnwindRule kFramePointerRule{.kind = UnwindRule::kCall,
                                       .sp = {16, arch::kFramePointer, false},
                                       .fp = {0, arch::kFramePointer, true},
                                       .pc = {8, arch::kFramePointer, true}};

}  // namespace

// A walk's result, as it grows.
class WalkedFrames {
 public:
  WalkedFrames(std::span<StackFrame> buffer, FrameEnds* ends) : buffer_(buffer), ends_(ends) {}

  // Room for one marker always stays.
  bool HasRoomFor(size_t frames) const { return depth_ + frames < buffer_.size(); }
  void Add(StackFrame frame) { buffer_[depth_++] = frame; }
  void TakeBack() { --depth_; }
  // As Add and EndFrame, for a step that is not inferred.
  void AddEnded(StackFrame frame, uint64_t sp) {
    if (ends_ != nullptr) (*ends_)[depth_] = sp;
    Add(frame);
    ended_ = depth_;
  }

  // Says that the latest frame has a caller, with this sp.
  void EndFrame(uint64_t sp, bool is_inferred) {
    if (is_inferred) {
      depth_at_inference_ = depth_;
      Add(format::kInferredStepFrame);
    }
    if (ends_ != nullptr) std::fill(&(*ends_)[ended_], &(*ends_)[depth_], sp);
    ended_ = depth_;
  }

  // An inferred step is borne out by the root, or by the return address of the next such step. So
  // the latest one is in doubt, and a wrong caller is worse than none.
  void Fail() {
    if (depth_at_inference_ != 0) ended_ = (depth_ = depth_at_inference_) - 1;
    Add(format::kUnwindFailedFrame);
  }

  // Adds the steps of an earlier walk, which are outermost first, if there is room for them.
  bool Join(std::span<const LastWalk::Step> steps) {
    const size_t markers = std::ranges::count(steps, true, &LastWalk::Step::is_inferred);
    if (steps.empty() || !HasRoomFor(steps.size() + markers + 1)) return false;
    for (size_t i = steps.size(); i-- > 0;) {
      Add(steps[i].frame);
      if (i > 0) EndFrame(steps[i - 1].sp, steps[i].is_inferred);
    }
    return true;
  }

  std::span<const StackFrame> Finish() {
    // What lies beyond a stack that is cut short goes outside its last real frame.
    if (ends_ != nullptr) {
      const uint64_t last_known = ended_ > 0 ? (*ends_)[ended_ - 1] : 0;
      for (size_t i = ended_; i < depth_; ++i) (*ends_)[i] = last_known;
      (*ends_)[depth_ - 1] = UINT64_MAX;
    }
    return buffer_.first(depth_);
  }

 private:
  const std::span<StackFrame> buffer_;
  FrameEnds* const ends_;
  size_t depth_ = 0, ended_ = 0, depth_at_inference_ = 0;
};

Walk::Walk(const ucontext_t& context, StackBounds bounds)
    : frame_{arch::RegisterOf(context, arch::kProgramCounter),
             arch::RegisterOf(context, arch::kStackPointer),
             arch::RegisterOf(context, arch::kFramePointer), false},
      context_(&context),
      frame_may_be_empty_(true),
      stack_(frame_.sp, bounds),
      first_context_(&context) {}

Walk::Walk(const arch::FrameRegisters& registers, StackBounds bounds)
    : frame_{registers.pc, registers.sp, registers.fp, false},
      stack_(frame_.sp, bounds),
      first_registers_(&registers) {}

bool Walk::AsAnotherThread() {
  stack_.is_of_another_thread = fp_is_unknown_ = frame_may_be_empty_ = true;
  return stack_.Contains(frame_.sp);
}

void Walk::Collect(ReadSet& read_set) {
  stack_.read_set = &read_set;
  fp_source_ = reinterpret_cast<uint64_t>(&first_registers_->fp);
}

void Walk::Continue(LastWalk* last, StackBounds bounds) {
  if (last == nullptr || !stack_.Contains(frame_.sp)) return;
  last_ = last;
  last_->Begin({code_.Epoch(), bounds.high});
}

[[gnu::always_inline]] inline bool Walk::Evaluate(Formula formula, uint64_t anchor,
                                                  uint64_t& value) {
  if (formula.base == arch::kStackPointer) [[likely]] {
    value = frame_.sp;
  } else if (formula.base == arch::kFramePointer) {
    value = frame_.fp;
  } else if (formula.base == Formula::kAnchor) {
    value = anchor;
  } else if (!ReadOtherRegister(formula.base, value)) {
    return false;
  }
  value += formula.offset;
  if (!formula.load) return true;
  if (last_ != nullptr) {
    step_is_repeatable_ &= step_.word_count < step_.words.size() && stack_.Contains(value) &&
                           value - frame_.sp <= UINT32_MAX;
    if (step_is_repeatable_) step_.words[step_.word_count++] = value - frame_.sp;
  }
  return stack_.Read(value, value);
}

// Only a signal changes stacks, and only an interrupted frame can be empty.
inline bool Walk::IsOutside(const Frame& caller, const UnwindRule& rule) const {
  return rule.kind == UnwindRule::kSignal || caller.sp >= frame_.sp + (frame_may_be_empty_ ? 0 : 1);
}

[[gnu::always_inline]] inline bool Walk::Apply(const UnwindRule& rule, Frame& caller) {
  if (fp_is_unknown_) [[unlikely]] {
    RecoverFramePointer(rule);
  }
  if (stack_.read_set != nullptr) NoteReads(rule);
  step_.word_count = 0;
  uint64_t anchor = 0;
  if (rule.has_anchor && !Evaluate(rule.anchor, 0, anchor)) return false;
  if (!Evaluate(rule.sp, anchor, caller.sp) || !Evaluate(rule.pc, anchor, caller.pc)) return false;
  if (!Evaluate(rule.fp, anchor, caller.fp)) caller.fp = 0;
  caller.pc = arch::PlainAddress(caller.pc);
  caller.follows_call = rule.kind != UnwindRule::kSignal;
  return IsOutside(caller, rule);
}

inline void Walk::MoveTo(const Frame& caller) {
  frame_ = caller;
  context_ = nullptr;
  frame_may_be_empty_ = !caller.follows_call;
  ++steps_behind_;
}

// Moves to the caller, and makes `site` its own.
[[gnu::always_inline]] inline Walk::Outcome Walk::Step(AddressInfo& site) {
  if (site.rule.kind == UnwindRule::kOutermost) return Outcome::kAtRoot;
  if (site.rule.kind == UnwindRule::kNoTable) return StepWithoutTable(site);
  if (!arch::kFrameRecordEndsFrame && sp_is_unknown_) RecoverStackPointer(site.rule);
  const std::optional<uint64_t> fp_source = fp_source_;
  Frame caller;
  if (site.rule.needs_libunwind ? ApplyWithLibunwind(site.rule, caller) : Apply(site.rule, caller))
      [[likely]] {
    if (caller.pc == 0) return Outcome::kAtRoot;
    const AddressInfo caller_site = code_.InfoAt(caller.Address());
    if (caller_site.in_module || !caller.follows_call || code_.IsReturnAddress(caller.pc)) {
      const uint64_t old_sp = frame_.sp;
      MoveTo(caller);
      if (!caller.follows_call) [[unlikely]] {
        step_is_repeatable_ = false;
        if (arch::kSignalReturn) UseInterruptedContext(old_sp + arch::kSignalReturn->context);
      }
      site = caller_site;
      return Outcome::kByTable;
    }
  }
  // Assembly often has a table that says nothing of its pushes.
  step_is_repeatable_ = false;
  fp_source_ = fp_source;
  return StepWithoutTable(site);
}

// Does what Run and Step would, in registers, while a frame and its caller have plain rules in the
// cache. It leaves any other step untouched.
[[gnu::always_inline]] inline void Walk::TakePlainSteps(AddressInfo& site, WalkedFrames& frames) {
  Frame frame = frame_;
  int steps = 0;
  for (PlainInfo own{site.frame, site.plain_rule}, caller; frames.HasRoomFor(2); own = caller) {
    const uint64_t sp = (own.rule.uses_fp ? frame.fp : frame.sp) + own.rule.frame_bytes;
    const uint64_t pc_at = sp + own.rule.pc_at, fp_at = sp + own.rule.fp_at;
    const bool loads_fp = own.rule.fp_at != 0;
    if (sp <= frame.sp || !stack_.Contains(pc_at) || (loads_fp && !stack_.Contains(fp_at))) break;
    const uint64_t pc = arch::PlainAddress(WordAt(pc_at));
    if (!code_.FindPlain(pc - 1, caller)) break;
    if (stack_.read_set != nullptr) {
      if (own.rule.uses_fp) NoteFramePointer();
      stack_.read_set->Add(pc_at);
      if (loads_fp) fp_source_ = fp_at;
    }
    frames.AddEnded(own.frame, sp);
    frame = {pc, sp, loads_fp ? WordAt(fp_at) : frame.fp, true};
    ++steps;
  }
  if (steps == 0) return;
  MoveTo(frame);
  steps_behind_ += steps - 1;
  site = code_.InfoAt(frame.Address());
}

std::span<const StackFrame> Walk::Run(std::span<StackFrame> buffer, FrameEnds* ends) {
  using Ending = LastWalk::Ending;
  WalkedFrames frames(buffer, ends);
  Ending ending = Ending::kCutShort;
  for (AddressInfo site = code_.InfoAt(frame_.Address(), IsRunning());;) {
    if (last_ != nullptr) {
      step_is_repeatable_ = stack_.Contains(frame_.sp) && !sp_is_unknown_;
      if (step_is_repeatable_ && frames.Join(last_->Find(frame_.Address(), frame_.sp, frame_.fp))) {
        ending = Ending::kJoined;
        break;
      }
      step_ = {frame_.Address(), frame_.sp, frame_.fp, site.frame};
    } else if (!site.plain_rule.IsEmpty() && !fp_is_unknown_ && !sp_is_unknown_) {
      TakePlainSteps(site, frames);
    }
    frames.Add(site.frame);
    const bool may_infer = site.rule.kind == UnwindRule::kNoTable;
    if (site.rule.kind != UnwindRule::kOutermost && !frames.HasRoomFor(may_infer ? 2 : 1)) {
      frames.Add(format::kDepthLimitFrame);
      break;
    }
    const Outcome outcome = Step(site);
    if (outcome == Outcome::kCodeChanged) [[unlikely]] {
      frames.TakeBack();
      continue;
    }
    if (outcome == Outcome::kFailed) {
      frames.Fail();
      break;
    }
    step_.is_inferred = outcome == Outcome::kInferred;
    if (last_ != nullptr) step_is_repeatable_ ? last_->Add(step_) : last_->AddUnrepeatable();
    if (outcome == Outcome::kAtRoot) {
      ending = Ending::kAtRoot;
      break;
    }
    if (step_.is_inferred && !frames.HasRoomFor(2)) {
      frames.Add(format::kDepthLimitFrame);
      break;
    }
    frames.EndFrame(frame_.sp, step_.is_inferred);
  }
  if (last_ != nullptr) last_->End(ending);
  return frames.Finish();
}

// The interrupted function may have no frame, and its return address in a register.
void Walk::UseInterruptedContext(uint64_t place) {
  const bool is_in_bounds = stack_.Contains(place) && stack_.Contains(place + sizeof(ucontext_t));
  if (is_in_bounds ||
      (!stack_.is_of_another_thread && stack_.probe.IsReadable(place, sizeof(ucontext_t)))) {
    context_ = first_context_ = reinterpret_cast<const ucontext_t*>(place);
    has_second_stage_ = false;
    steps_behind_ = 0;
  }
}

// Adds to the read set the words that Apply is about to depend on. A saved frame pointer counts
// only once it is used, since code that keeps none has any value in that register.
[[gnu::noinline]] void Walk::NoteReads(const UnwindRule& rule) {
  if (rule.kind == UnwindRule::kSignal) return stack_.read_set->Invalidate();
  uint64_t anchor = 0;
  const auto source_of = [&](Formula formula) {
    if (formula.base == arch::kFramePointer) NoteFramePointer();
    uint64_t address = 0;
    return formula.load && Evaluate({formula.offset, formula.base, false}, anchor, address)
               ? std::optional(address)
               : std::nullopt;
  };
  const auto note = [&](Formula formula) {
    if (const std::optional<uint64_t> source = source_of(formula)) stack_.Note(*source);
  };
  if (rule.has_anchor) {
    note(rule.anchor);
    Evaluate(rule.anchor, 0, anchor);
  }
  note(rule.sp);
  note(rule.pc);
  if (!rule.KeepsFramePointer()) fp_source_ = source_of(rule.fp);
}

[[gnu::noinline]] bool Walk::ApplyWithLibunwind(const UnwindRule& rule, Frame& caller) {
  step_is_repeatable_ = false;
  RecoverAllRegisters();
  if (!StepAllRegistersByTable(frame_.Address())) return false;
  --steps_behind_;
  all_follow_call_ = rule.kind != UnwindRule::kSignal;
  caller = {all_[arch::kProgramCounter].word, all_[arch::kStackPointer].word, 0, all_follow_call_};
  fp_source_.reset();
  if (stack_.Read(all_[arch::kFramePointer], caller.fp)) fp_is_unknown_ = false;
  return IsOutside(caller, rule);
}

[[gnu::noinline]] bool Walk::ReadOtherRegister(int number, uint64_t& value) {
  if (number == InferredRule::kLost) return false;
  step_is_repeatable_ = false;
  if (context_ != nullptr) {
    value = arch::RegisterOf(*context_, number);
    return true;
  }
  RecoverAllRegisters();
  return stack_.Read(all_[number], value);
}

[[gnu::noinline]] Walk::Outcome Walk::StepWithoutTable(AddressInfo& site) {
  if (site.in_module && site.rule.kind == UnwindRule::kNoTable && IsRootOfFibre())
    return Outcome::kAtRoot;
  const size_t words_noted = stack_.read_set != nullptr ? stack_.read_set->Size() : 0;
  const std::optional<uint64_t> fp_source = fp_source_;
  CachedRule inferred;
  Frame caller;
  const bool is_cached = code_.FindInferredRule(frame_.Place(), inferred);
  if (!is_cached || !FindCaller(inferred, site.in_module, site.in_module, caller)) {
    if (is_cached && site.in_module) return Outcome::kFailed;
    if (stack_.read_set != nullptr) stack_.read_set->Truncate(words_noted);
    fp_source_ = fp_source;
    // Other generated code may be at this address by now, or a library.
    if (is_cached) {
      site = code_.Discover(frame_.Address());
      if (site.in_module) return Outcome::kCodeChanged;
    }
    if (!FindCaller(code_.Infer(frame_.Place(), IsRunning()), site.in_module, true, caller)) {
      return Outcome::kFailed;
    }
  }
  MoveTo(caller);
  site = code_.InfoAt(caller.Address());
  return Outcome::kInferred;
}

// makecontext has a fibre's first function return to the start of another, which no call precedes.
bool Walk::IsRootOfFibre() {
  return frame_.follows_call && !stack_.Contains(frame_.sp) &&
         code_.InfoAt(frame_.pc).rule.kind != UnwindRule::kNoTable &&
         !code_.IsReturnAddress(frame_.pc);
}

// Tries the inferred rule, and then a frame pointer. Unless `may_check`, it takes only a step that
// has been made before, with the same return address.
bool Walk::FindCaller(const CachedRule& inferred, bool in_module, bool may_check, Frame& caller) {
  const std::optional<uint64_t> fp_source = fp_source_;
  const bool has_rule = inferred.rule.kind != UnwindRule::kNoTable && !sp_is_unknown_;
  if (has_rule && Apply(inferred.rule, caller)) {
    const uint64_t from = in_module ? 0 : inferred.origin;
    if (code_.IsConfirmed(from, caller.pc)) return true;
    if (may_check && code_.IsReturnAddress(caller.pc)) {
      code_.Confirm(from, caller.pc);
      return true;
    }
  }
  fp_source_ = fp_source;
  if (has_rule) step_is_repeatable_ = false;
  return !fp_is_unknown_ && FollowFramePointer(may_check, caller);
}

bool Walk::FollowFramePointer(bool may_check, Frame& caller) {
  if (!Apply(kFramePointerRule, caller)) return false;
  // The size of the frame tells a frame pointer of this function's from one of its caller's.
  const uint64_t from = frame_.pc ^ ((caller.sp - frame_.sp) << 40);
  if (!code_.IsConfirmed(from, caller.pc)) {
    if (!may_check || !code_.IsReturnAddress(caller.pc) || !FramePointerSkipsNoFrame(caller)) {
      return false;
    }
    code_.Confirm(from, caller.pc);
  }
  if (arch::kFrameRecordEndsFrame) return true;
  step_is_repeatable_ = false;
  // A function that has made no frame record leaves its caller's in fp.
  sp_is_unknown_ = context_ == nullptr || arch::PlainAddress(arch::RegisterOf(
                                              *context_, *arch::kLinkRegister)) == caller.pc;
  return sp_is_unknown_;
}

// If a function keeps no frame pointer, fp may be that of a frame further out. The true return
// address then lies below the one that fp leads to.
bool Walk::FramePointerSkipsNoFrame(const Frame& caller) {
  constexpr uint64_t kLargestFrame = 4096;
  // On aarch64 a frame record is at the bottom of its frame, and sp may be unknown.
  if (sp_is_unknown_) return true;
  if (caller.sp - frame_.sp > kLargestFrame) return false;
  for (uint64_t address = frame_.sp; address < frame_.fp; address += 8) {
    uint64_t word = 0;
    if (!stack_.Read(address, word)) return false;
    word = arch::PlainAddress(word);
    if (!stack_.Contains(word) && code_.IsReturnAddress(word)) return false;
  }
  return true;
}

// A step by frame pointer gives the caller's fp, but on aarch64 not its sp. The caller's own rule
// says how far above sp it saved its frame record, which is where fp points.
void Walk::RecoverStackPointer(const UnwindRule& rule) {
  sp_is_unknown_ = false;
  if (rule.kind != UnwindRule::kCall || rule.fp.base != arch::kStackPointer) return;
  NoteFramePointer();
  frame_.sp = std::max(frame_.sp, frame_.fp - rule.fp.offset);
}

// The kernel does not tell a blocked thread's fp. It becomes known at the first frame that saved
// it. If a rule needs it sooner, that frame has a frame record: scan upwards for the first pair
// of words that could be a saved fp and a return address, and from which the rest of the stack
// unwinds.
[[gnu::noinline]] void Walk::RecoverFramePointer(const UnwindRule& rule) {
  constexpr uint64_t kLargestFrame = 64 << 10;
  if (rule.sp.base != arch::kFramePointer) {
    fp_is_unknown_ = !rule.fp.load;
    return;
  }
  fp_is_unknown_ = false;
  for (uint64_t record = format::RoundUp(frame_.sp, 16);
       record - frame_.sp < kLargestFrame && stack_.Contains(record + 8); record += 16) {
    if (!CouldReturnTo(arch::PlainAddress(WordAt(record + 8)))) continue;
    const arch::FrameRegisters registers{.pc = frame_.pc, .sp = frame_.sp, .fp = record};
    Walk trial(registers, {});
    trial.stack_ = stack_;
    Frame caller;
    if (!trial.Apply(rule, caller)) continue;
    trial.MoveTo(caller);
    StackFrame frames[format::kMaxStackDepth];
    if (trial.Run(frames, nullptr).back() == format::kUnwindFailedFrame) continue;
    frame_.fp = record;
    return;
  }
}

// Whether `address` follows a call instruction that could have called the current function.
bool Walk::CouldReturnTo(uint64_t address) {
  constexpr uint64_t kLargestFunction = 128 << 10;
  MemoryProbe& probe = stack_.probe;
  arch::CallSite site;
  if (!FindModule(address, code_.Epoch(), probe) || !probe.Read(address - sizeof site, site))
    return false;
  const std::optional<int32_t> offset = site.DirectTarget();
  uint64_t code = 0;
  if (!offset || !probe.Read(address + *offset, code)) return site.IsIndirect();
  return frame_.pc - (address + *offset) < kLargestFunction || arch::IsJumpStub(code);
}

}  // namespace gpuprof
