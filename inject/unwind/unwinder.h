// Walks a thread's stack. It needs no frame pointers, takes no lock, allocates nothing and checks
// every read, so it is async-signal-safe whatever state the stack or the loader is in.
//
// A walk follows only three registers: pc, sp and fp. For each frame it does this:
// 1. Look up the pc in a cache that all threads share (address_cache.h).
// 2. On a miss, find the module (modules.h), run its CFI up to the pc (unwind_table.h), and reduce
//    the resulting row to an UnwindRule (unwind_rule.h). Code without CFI gets a guess instead:
//    that it keeps a frame pointer.
// 3. Apply the rule, which gives the caller's three registers.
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

namespace gpuprof {

// If the stack pointer is in this range, everything from it to `high` is mapped. Elsewhere, as on a
// fibre's stack, each page is probed.
struct StackBounds {
  uint64_t low = 0, high = 0;
};

using StackBuffer = std::array<format::StackFrame, format::kMaxStackDepth>;

// For each frame, the address just above its part of the stack. The last frame has UINT64_MAX.
using FrameEnds = std::array<uint64_t, format::kMaxStackDepth>;

void StartUnwinder();
void ResetUnwinderInChild();

// Both return the filled part of `buffer`, innermost frame first.
std::span<const format::StackFrame> UnwindFromSignal(const ucontext_t& context, StackBounds bounds,
                                                     StackBuffer& buffer,
                                                     FrameEnds* ends = nullptr);
std::span<const format::StackFrame> UnwindFromHere(StackBounds bounds,
                                                   std::span<format::StackFrame> buffer,
                                                   FrameEnds* ends = nullptr);
// `registers` are the CurrentRegisters of a function of this thread's that has not yet returned.
std::span<const format::StackFrame> UnwindFrom(arch::FrameRegisters registers, StackBounds bounds,
                                               StackBuffer& buffer, FrameEnds* ends);

class KnownWalks;
using Digest = uint64_t (*)(std::span<const format::StackFrame> frames, const FrameEnds& ends);

// Returns what `digest` makes of the stack from here. If `known` has seen that stack, it is not
// walked again. `buffer` and `ends` are scratch space.
uint64_t DigestFromHere(StackBounds bounds, KnownWalks& known, Digest digest, StackBuffer& buffer,
                        FrameEnds& ends);

// For a thread that is blocked in the kernel, which tells only `pc` and `sp`. Nothing but its own
// stack is read, which the caller must keep mapped. Empty if `sp` is not in it.
std::span<const format::StackFrame> UnwindBlocked(arch::FrameRegisters registers,
                                                  StackBounds bounds, StackBuffer& buffer,
                                                  FrameEnds* ends);

}  // namespace gpuprof
