// Borrows a signal from the program, which goes on seeing its own disposition, mask and alternate
// stack. SIGURG is rarely used and ignored by default, so a stray one kills nothing: not after an
// exec, nor after the handlers are reset behind our back. If the program does use it, it gets the
// signal back and sampling stops. Everything here is async-signal-safe.
#pragma once

#include <ucontext.h>

#include <csignal>

#include "inject/sampler/thread_sampling.h"

namespace gpuprof {

inline constexpr int kSampleSignal = SIGURG;
// The value that marks a signal as coming from one of our timers.
inline constexpr int kTimerCookie = 0x67707266;

struct SignalBorrower {
  // Runs with all signals blocked, on a roomy stack.
  void (*on_sample)(const ucontext_t& context, bool from_perf);
  // The program wants the signal. No more may be sent once this returns.
  void (*on_reclaimed)();
};

// Returns false if the program has a handler already.
bool BorrowSampleSignal(SignalBorrower borrower);

// From now on the program's masks apply in full. Call this also if the signal is never borrowed.
void ReturnSampleSignal();

// Lets the signal reach the calling thread, on a stack of ours, since its own may be nearly full.
void PrepareThreadForSamples(ThreadSampling& sampling);
void ReleaseSignalStack(const ThreadSampling& sampling);

// While such an object lives, the thread's mask is what the program set, for a new thread or image
// to inherit.
class RevealedSignalMask {
 public:
  RevealedSignalMask();
  RevealedSignalMask(const RevealedSignalMask&) = delete;
  ~RevealedSignalMask();

 private:
  bool revealed_;
};

}  // namespace gpuprof
