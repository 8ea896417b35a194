// A thread that blocks every signal must still be sampled, so its block of SIGURG is *hidden*: the
// kernel blocks SIGSTKFLT, which nothing sends, as a *proxy* for it. The block is thus part of the
// real mask, and is saved and restored with that by sigsetjmp, swapcontext and the return from a
// handler, none of which we see. While the program has a handler, new blocks are real.
//
// Everything here is async-signal-safe.
#pragma once

#include <optional>

#include "inject/sampler/signal_use.h"

namespace gpuprof {

// For a thread as it begins, and as it ends.
void HideInheritedBlock();
void ForgetBlock();

// Makes the calling thread's block hidden or real, as the program's handler now demands.
void RenewBlock();

// Blocks or unblocks the signal as the program would. Returns whether it was blocked before.
bool ChangeProgramBlock(int how);

// Whether this real mask of the calling thread's lets in the signal against the program's will.
bool HidesBlock(const sigset_t& real);

// Whether a sample would stay pending in some thread, for the program to find.
bool SomeBlockIsReal();

// While such an object lives, the thread's mask is what the program set, for a new thread or image
// to inherit.
class RevealedSignalMask {
 public:
  RevealedSignalMask();
  RevealedSignalMask(const RevealedSignalMask&) = delete;
  ~RevealedSignalMask();

 private:
  std::optional<SignalMask> real_mask_;
};

}  // namespace gpuprof
