#include "inject/unwind/unwinder.h"

#include "inject/unwind/libunwind_step.h"
#include "inject/unwind/modules.h"
#include "inject/unwind/walk.h"

namespace gpuprof {

using format::StackFrame;

void StartUnwinder() {
  StartModules();
  StartLibunwind();
}

void ResetUnwinderInChild() { CodeEpoch::ResetInChild(); }

std::span<const StackFrame> UnwindFromSignal(const ucontext_t& context, StackBounds bounds,
                                             StackBuffer& buffer, FrameEnds* ends, LastWalk* last) {
  Walk walk(context, bounds);
  walk.Continue(last, bounds);
  return walk.Run(buffer, ends);
}

std::span<const StackFrame> UnwindFrom(const arch::FrameRegisters& registers, StackBounds bounds,
                                       StackBuffer& buffer, FrameEnds* ends, LastWalk* last) {
  Walk walk(registers, bounds);
  walk.Continue(last, bounds);
  return walk.Run(buffer, ends);
}

std::span<const StackFrame> UnwindBlocked(const arch::FrameRegisters& registers, StackBounds bounds,
                                          StackBuffer& buffer, FrameEnds* ends) {
  Walk walk(registers, bounds);
  return walk.AsAnotherThread() ? walk.Run(buffer, ends) : std::span<const StackFrame>();
}

[[gnu::noinline]] std::span<const StackFrame> UnwindFromHere(StackBounds bounds,
                                                             std::span<StackFrame> buffer,
                                                             FrameEnds* ends) {
  const arch::FrameRegisters registers = arch::CurrentRegisters();
  return Walk(registers, bounds).Run(buffer, ends);
}

[[gnu::noinline]] uint64_t DigestFromHere(StackBounds bounds, KnownWalks& known, Digest digest,
                                          StackBuffer& buffer, FrameEnds& ends, size_t* depth) {
  // A known walk may depend on these words, which are at the same place whenever sp is.
  const arch::FrameRegisters registers = arch::CurrentRegisters();
  asm volatile("" : : "r"(&registers) : "memory");
  const uint32_t epoch = CodeEpoch::Current();
  const bool can_be_known = epoch != 0 && bounds.low <= registers.sp && registers.sp < bounds.high;
  if (can_be_known) {
    if (const uint64_t result = known.Find(registers.sp, {epoch, bounds.high})) return result;
  }
  Walk walk(registers, bounds);
  if (can_be_known) walk.Collect(known.NewReadSet());
  const std::span<const StackFrame> frames = walk.Run(buffer, &ends);
  if (depth != nullptr) *depth = frames.size();
  const uint64_t result = digest(frames, ends);
  if (can_be_known) known.Add(result);
  return result;
}

}  // namespace gpuprof
