#include "inject/unwind/unwinder.h"

#include <algorithm>
#include <utility>

#include "inject/unwind/address_cache.h"
#include "inject/unwind/known_walks.h"
#include "inject/unwind/modules.h"
#include "inject/unwind/unwind_rule.h"

namespace gpuprof {
namespace {

using format::StackFrame;

// What is known about one address of code.
struct AddressInfo {
  StackFrame frame;
  UnwindRule rule;
  bool in_module;
};

constinit AddressCache<AddressInfo, 15> address_infos{};

// For generated code and assembly without unwind tables, which may or may not keep frame pointers.
constexpr UnwindRule kFramePointerRule{.kind = UnwindRule::kCall,
                                       .sp = {16, arch::kFramePointer, false},
                                       .fp = {0, arch::kFramePointer, true},
                                       .pc = {8, arch::kFramePointer, true}};

class Walk {
 public:
  Walk(arch::FrameRegisters registers, const ucontext_t* context, StackBounds bounds)
      : registers_(registers), context_(context) {
    if (bounds.low <= registers.sp && registers.sp + 8 <= bounds.high) {
      mapped_start_ = registers.sp;
      mapped_bytes_ = bounds.high - registers.sp - 7;
    }
  }

  // Prepares to walk another thread's stack. Only the memory in `bounds` is read then, since that
  // thread may unmap anything else. Returns false if sp is outside the bounds.
  bool AsAnotherThread() {
    of_another_thread_ = fp_is_unknown_ = frame_may_be_empty_ = true;
    return mapped_bytes_ != 0;
  }

  // Has the walk note the words that it reads. `fp_source` is the address of a word of the stack
  // that holds the first frame pointer.
  void Collect(ReadSet& read_set, uint64_t fp_source) {
    read_set_ = &read_set;
    fp_source_ = fp_source;
  }

  std::span<const StackFrame> Run(std::span<StackFrame> buffer, FrameEnds* ends) {
    size_t depth = 0, known_ends = 0;
    AddressInfo site = InfoAt(registers_.pc);
    for (;;) {
      buffer[depth++] = site.frame;
      if (site.rule.kind == UnwindRule::kOutermost) break;
      if (depth == buffer.size() - 1) {
        buffer[depth++] = format::kDepthLimitFrame;
        break;
      }
      const bool guessing = site.rule.kind == UnwindRule::kUnknown;
      const bool was_in_module = site.in_module;
      if (fp_is_unknown_ && !guessing) [[unlikely]] {
        RecoverFramePointer(site.rule);
      }
      const uint64_t old_sp = registers_.sp;
      bool stepped = Apply(guessing ? kFramePointerRule : site.rule);
      if (arch::kSignalReturn && stepped && site.rule.kind == UnwindRule::kSignal) {
        UseInterruptedContext(old_sp + arch::kSignalReturn->context);
      }
      if (stepped && registers_.pc == 0 && !guessing) break;
      // A return address is just past its call, which may be the last of its function.
      if (stepped) site = InfoAt(registers_.pc - (site.rule.kind == UnwindRule::kSignal ? 0 : 1));
      // Outside any module there may be generated code, but a guess that leads there is likely
      // junk.
      if (stepped && !site.in_module) {
        if (read_set_ != nullptr) read_set_->Invalidate();
        stepped = !(guessing && was_in_module) && probe_.IsReadable(registers_.pc, 1);
      }
      if (!stepped) {
        buffer[depth++] = format::kUnwindFailedFrame;
        break;
      }
      if (!arch::kFrameRecordEndsFrame && guessing) RecoverStackPointer(site.rule);
      if (ends != nullptr) (*ends)[known_ends++] = registers_.sp;
    }
    // What lies beyond a stack that is cut short goes outside its last real frame.
    if (ends != nullptr) {
      const uint64_t last_known = known_ends > 0 ? (*ends)[known_ends - 1] : 0;
      std::fill(&(*ends)[known_ends], &(*ends)[depth - 1], last_known);
      (*ends)[depth - 1] = UINT64_MAX;
    }
    return {buffer.data(), depth};
  }

 private:
  [[gnu::always_inline]] AddressInfo InfoAt(uint64_t address) {
    AddressInfo site;
    if (address_infos.Find(address, epoch_, site)) [[likely]] {
      return site;
    }
    return Discover(address);
  }

  [[gnu::noinline]] AddressInfo Discover(uint64_t address) {
    AddressInfo site{.frame = address & format::kAddressMask};
    const std::optional<CodeModule> module = FindModule(address, epoch_, probe_);
    const std::optional<UnwindRule> signal_rule = SignalRuleAt(address);
    site.in_module = module || signal_rule;
    if (signal_rule) site.rule = *signal_rule;
    // An address outside any module is not cached, since a library may yet be loaded there.
    if (!module) return site;
    if (!signal_rule) site.rule = DeriveUnwindRule(address, *module, probe_);
    if (module->reference != 0) {
      site.frame = module->reference << format::kAddressBits | (address - module->bias);
    }
    address_infos.Insert(address, epoch_, site);
    return site;
  }

  // Returns a rule if `address` is at the signal trampoline, which handlers return to, or just
  // before it.
  std::optional<UnwindRule> SignalRuleAt(uint64_t address) {
    uint64_t code = 0;
    if (!arch::kSignalReturn || !probe_.Read(format::RoundUp(address, 4), code) ||
        code != arch::kSignalReturn->code) {
      return std::nullopt;
    }
    return UnwindRule{.kind = UnwindRule::kSignal,
                      .sp = {arch::kSignalReturn->sp, arch::kStackPointer, true},
                      .fp = {arch::kSignalReturn->fp, arch::kStackPointer, true},
                      .pc = {arch::kSignalReturn->pc, arch::kStackPointer, true}};
  }

  // The interrupted function may have no frame, and its return address in a register.
  void UseInterruptedContext(uint64_t place) {
    const bool is_in_bounds = place - mapped_start_ < mapped_bytes_ &&
                              place + sizeof(ucontext_t) - mapped_start_ < mapped_bytes_;
    if (is_in_bounds || (!of_another_thread_ && probe_.IsReadable(place, sizeof(ucontext_t)))) {
      context_ = reinterpret_cast<const ucontext_t*>(place);
    }
    frame_may_be_empty_ = true;
  }

  // A step by frame pointer gives the caller's fp, but on aarch64 not its sp. The caller's own rule
  // says how far above sp it saved its frame record, which is where fp points.
  void RecoverStackPointer(const UnwindRule& rule) {
    if (rule.kind != UnwindRule::kCall || rule.fp.base != arch::kStackPointer) return;
    if (read_set_ != nullptr) NoteFramePointer();
    registers_.sp = std::max(registers_.sp, registers_.fp - rule.fp.offset);
  }

  // The kernel does not tell a blocked thread's fp. It becomes known at the first frame that saved
  // it. If a rule needs it sooner, that frame has a frame record: scan upwards for the first pair
  // of words that could be a saved fp and a return address, and from which the rest of the stack
  // unwinds.
  [[gnu::noinline]] void RecoverFramePointer(const UnwindRule& rule) {
    constexpr uint64_t kLargestFrame = 64 << 10;
    if (rule.sp.base != arch::kFramePointer) {
      fp_is_unknown_ = !rule.fp.load;
      return;
    }
    fp_is_unknown_ = false;
    for (uint64_t record = format::RoundUp(registers_.sp, 16);
         record - registers_.sp < kLargestFrame && record + 8 - mapped_start_ < mapped_bytes_;
         record += 16) {
      if (!CouldReturnTo(arch::PlainAddress(reinterpret_cast<const uint64_t*>(record)[1])))
        continue;
      Walk trial = *this;
      trial.registers_.fp = record;
      StackFrame frames[format::kMaxStackDepth];
      if (!trial.Apply(rule)) continue;
      --trial.registers_.pc;
      if (trial.Run(frames, nullptr).back() == format::kUnwindFailedFrame) continue;
      registers_.fp = record;
      return;
    }
  }

  // Whether `address` follows a call instruction that could have called the current function.
  bool CouldReturnTo(uint64_t address) {
    constexpr uint64_t kLargestFunction = 128 << 10;
    arch::CallSite site;
    if (!FindModule(address, epoch_, probe_) || !probe_.Read(address - sizeof site, site))
      return false;
    const std::optional<int32_t> offset = site.DirectTarget();
    uint64_t code = 0;
    if (!offset || !probe_.Read(address + *offset, code)) return site.IsIndirect();
    return registers_.pc - (address + *offset) < kLargestFunction || arch::IsJumpStub(code);
  }

  [[gnu::always_inline]] bool Evaluate(Formula formula, uint64_t anchor, uint64_t& value) {
    if (formula.base == arch::kStackPointer) [[likely]] {
      value = registers_.sp;
    } else if (formula.base == arch::kFramePointer) {
      value = registers_.fp;
    } else if (formula.base == Formula::kAnchor) {
      value = anchor;
    } else if (context_ != nullptr) {
      value = arch::RegisterOf(*context_, formula.base);
    } else {
      return false;
    }
    value += formula.offset;
    if (!formula.load) return true;
    if (value - mapped_start_ >= mapped_bytes_) [[unlikely]] {
      return !of_another_thread_ && probe_.Read(value, value);
    }
    std::memcpy(&value, reinterpret_cast<const void*>(value), sizeof value);
    return true;
  }

  [[gnu::always_inline]] bool Apply(const UnwindRule& rule) {
    if (read_set_ != nullptr) NoteReads(rule);
    uint64_t anchor = 0;
    arch::FrameRegisters caller{};
    if (rule.has_anchor && !Evaluate(rule.anchor, 0, anchor)) return false;
    if (!Evaluate(rule.sp, anchor, caller.sp) || !Evaluate(rule.pc, anchor, caller.pc))
      return false;
    // Only a signal changes stacks, and only the innermost frame can be empty.
    const uint64_t least = registers_.sp + (frame_may_be_empty_ ? 0 : 1);
    if (rule.kind != UnwindRule::kSignal && caller.sp < least) return false;
    if (!Evaluate(rule.fp, anchor, caller.fp)) caller.fp = 0;
    caller.pc = arch::PlainAddress(caller.pc);
    registers_ = caller;
    context_ = nullptr;
    frame_may_be_empty_ = false;
    return true;
  }

  // Adds to the read set the words that Apply is about to depend on. A saved frame pointer counts
  // only once it is used, since code that keeps none has any value in that register.
  [[gnu::noinline]] void NoteReads(const UnwindRule& rule) {
    if (rule.kind == UnwindRule::kSignal) return read_set_->Invalidate();
    uint64_t anchor = 0;
    const auto source_of = [&](Formula formula) {
      if (formula.base == arch::kFramePointer) NoteFramePointer();
      uint64_t address = 0;
      return formula.load && Evaluate({formula.offset, formula.base, false}, anchor, address)
                 ? std::optional(address)
                 : std::nullopt;
    };
    if (rule.has_anchor) {
      NoteWord(source_of(rule.anchor));
      Evaluate(rule.anchor, 0, anchor);
    }
    NoteWord(source_of(rule.sp));
    NoteWord(source_of(rule.pc));
    const bool keeps_fp = rule.fp.base == arch::kFramePointer && !rule.fp.load;
    if (!keeps_fp || rule.fp.offset != 0) fp_source_ = source_of(rule.fp);
  }

  void NoteFramePointer() { NoteWord(std::exchange(fp_source_, std::nullopt)); }

  void NoteWord(std::optional<uint64_t> address) {
    if (!address) return;
    if (*address - mapped_start_ >= mapped_bytes_) return read_set_->Invalidate();
    read_set_->Add(*address);
  }

  arch::FrameRegisters registers_;
  const ucontext_t* context_;  // The other registers, known only in the innermost frame.
  bool frame_may_be_empty_ = context_ != nullptr;
  bool of_another_thread_ = false, fp_is_unknown_ = false;
  uint64_t mapped_start_ = 0, mapped_bytes_ = 0;
  const uint32_t epoch_ = CodeEpoch::Current();
  MemoryProbe probe_;
  ReadSet* read_set_ = nullptr;
  // The word that registers_.fp came from, until it is in the read set.
  std::optional<uint64_t> fp_source_;
};

}  // namespace

void StartUnwinder() { StartModules(); }

void ResetUnwinderInChild() { CodeEpoch::ResetInChild(); }

std::span<const StackFrame> UnwindFromSignal(const ucontext_t& context, StackBounds bounds,
                                             StackBuffer& buffer, FrameEnds* ends) {
  const arch::FrameRegisters registers{.pc = arch::RegisterOf(context, arch::kProgramCounter),
                                       .sp = arch::RegisterOf(context, arch::kStackPointer),
                                       .fp = arch::RegisterOf(context, arch::kFramePointer)};
  return Walk(registers, &context, bounds).Run(buffer, ends);
}

std::span<const StackFrame> UnwindFrom(arch::FrameRegisters registers, StackBounds bounds,
                                       StackBuffer& buffer, FrameEnds* ends) {
  return Walk(registers, nullptr, bounds).Run(buffer, ends);
}

std::span<const StackFrame> UnwindBlocked(arch::FrameRegisters registers, StackBounds bounds,
                                          StackBuffer& buffer, FrameEnds* ends) {
  Walk walk(registers, nullptr, bounds);
  return walk.AsAnotherThread() ? walk.Run(buffer, ends) : std::span<const StackFrame>();
}

[[gnu::noinline]] std::span<const StackFrame> UnwindFromHere(StackBounds bounds,
                                                             std::span<StackFrame> buffer,
                                                             FrameEnds* ends) {
  return Walk(arch::CurrentRegisters(), nullptr, bounds).Run(buffer, ends);
}

[[gnu::noinline]] uint64_t DigestFromHere(StackBounds bounds, KnownWalks& known, Digest digest,
                                          StackBuffer& buffer, FrameEnds& ends) {
  const arch::FrameRegisters registers = arch::CurrentRegisters();
  const volatile uint64_t first_fp = registers.fp;
  const uint32_t epoch = CodeEpoch::Current();
  const bool can_be_known = epoch != 0 && bounds.low <= registers.sp && registers.sp < bounds.high;
  if (can_be_known) {
    if (const uint64_t result = known.Find(registers.sp, {epoch, bounds.high})) return result;
  }
  Walk walk(registers, nullptr, bounds);
  if (can_be_known) walk.Collect(known.NewReadSet(), reinterpret_cast<uint64_t>(&first_fp));
  const uint64_t result = digest(walk.Run(buffer, &ends), ends);
  if (can_be_known) known.Add(result);
  return result;
}

}  // namespace gpuprof
