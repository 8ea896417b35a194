// Borrows a signal from the program, which goes on seeing its own disposition, mask and alternate
// stack. SIGURG is rarely used and ignored by default, so a stray one kills nothing: not after an
// exec, nor after the handlers are reset behind our back. While the program does use it, sampling
// stops. Everything here is async-signal-safe.
#pragma once

#include <ucontext.h>

#include <csignal>

#include "inject/sampler/signal_use.h"

namespace gpuprof {

// The value that marks a signal as coming from one of our timers.
inline constexpr int kTimerCookie = 0x67707266;

struct SignalBorrower {
  // Runs with all signals blocked, on a roomy stack.
  void (*on_sample)(const ucontext_t& context, bool from_perf);
  // The program wants the signal. No more may be sent once this returns, until it is free again.
  void (*on_reclaimed)();
};

void BorrowSampleSignal(SignalBorrower borrower);

// Whether samples may be sent. The borrower must look, since nothing tells it when they may again.
bool SampleSignalIsFree();

// Gives the signal up for good if its action has been changed without our hooks: by a raw system
// call, or by a library that was opened with dlmopen or RTLD_DEEPBIND.
void CheckSampleSignal();

// From now on the program's masks apply in full. Call this also if the signal is never borrowed.
void ReturnSampleSignal();

// While such an object lives, the signal is really ignored if the program ignores it, for a new
// image to inherit.
class RevealedSignalAction {
 public:
  RevealedSignalAction();
  RevealedSignalAction(const RevealedSignalAction&) = delete;
  ~RevealedSignalAction();

 private:
  bool revealed_ = false;
};

}  // namespace gpuprof
