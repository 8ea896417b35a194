// Walks a thread's stack. It needs no frame pointers, takes no lock, allocates nothing and checks
// every read, so it is async-signal-safe whatever state the stack or the loader is in.
//
// The first stage follows only three registers: pc, sp and fp. For each frame it does this:
// 1. Look up the pc in a cache that all threads share (code_facts.h).
// 2. On a miss, find the module (modules.h), run its CFI up to the pc (unwind_table.h), and reduce
//    the resulting row to an UnwindRule (unwind_rule.h).
// 3. Apply the rule, which gives the caller's three registers.
//
// If a row needs another register, or cannot be reduced, the second stage takes all registers from
// the innermost frame to that one, with libunwind (libunwind_step.h).
//
// For code without CFI the rule is inferred from its instructions (inferred_rule.h), or failing
// that, a frame pointer is tried. Such a frame is followed by format::kInferredStepFrame.
//
// A walk that cannot go on ends with format::kUnwindFailedFrame, and one that fills its buffer with
// format::kDepthLimitFrame.
#pragma once

#include <ucontext.h>

#include <array>
#include <span>

#include "collector/arch/arch.h"
#include "collector/format/framing.h"
#include "collector/format/spool_layout.h"
#include "inject/unwind/stack_reader.h"

namespace gpuprof {

using StackBuffer = std::array<format::StackFrame, format::kMaxStackDepth>;

// For each frame, the address just above its part of the stack. The last frame has UINT64_MAX.
using FrameEnds = std::array<uint64_t, format::kMaxStackDepth>;

void StartUnwinder();
void ResetUnwinderInChild();

class LastWalk;

// These return the filled part of `buffer`, innermost frame first. With `last`, the part of the
// stack that has not changed since is not walked again.
std::span<const format::StackFrame> UnwindFromSignal(const ucontext_t& context, StackBounds bounds,
                                                     StackBuffer& buffer, FrameEnds* ends = nullptr,
                                                     LastWalk* last = nullptr);
std::span<const format::StackFrame> UnwindFromHere(StackBounds bounds,
                                                   std::span<format::StackFrame> buffer,
                                                   FrameEnds* ends = nullptr);
// `registers` are the CurrentRegisters of a function of this thread's that has not yet returned.
std::span<const format::StackFrame> UnwindFrom(const arch::FrameRegisters& registers,
                                               StackBounds bounds, StackBuffer& buffer,
                                               FrameEnds* ends, LastWalk* last = nullptr);

using Digest = uint64_t (*)(std::span<const format::StackFrame> frames, const FrameEnds& ends);

// Returns what `digest` makes of the stack from here. If `known` has seen that stack, it is not
// walked again. Otherwise `depth` becomes the number of frames in `buffer` and `ends`.
uint64_t DigestFromHere(StackBounds bounds, KnownWalks& known, Digest digest, StackBuffer& buffer,
                        FrameEnds& ends, size_t* depth = nullptr);

// For a thread that is blocked in the kernel, which tells only `pc` and `sp`. Nothing but its own
// stack is read, which the caller must keep mapped. Empty if `sp` is not in it.
std::span<const format::StackFrame> UnwindBlocked(const arch::FrameRegisters& registers,
                                                  StackBounds bounds, StackBuffer& buffer,
                                                  FrameEnds* ends);

}  // namespace gpuprof
