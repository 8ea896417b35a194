// Compiled without exception support: the program's handlers may unwind through these frames.
#include "inject/sampler/sample_signal.h"

#include <utility>

#include "collector/base/pending_signals.h"
#include "collector/base/system.h"
#include "inject/accounting/thread_account.h"
#include "inject/linking/hook.h"
#include "inject/sampler/signal_mask.h"
#include "inject/sampler/signal_stack.h"
#include "inject/session/gate.h"

extern "C" sighandler_t __sysv_signal(int, sighandler_t) noexcept;

GPROF_INTERPOSES(sigaction)
GPROF_INTERPOSES(signal)
GPROF_INTERPOSES(__sysv_signal)
GPROF_INTERPOSES(sigtimedwait)
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
GPROF_INTERPOSES(sigset)
GPROF_INTERPOSES(sigignore)

namespace gpuprof {
namespace {

constinit SignalBorrower borrower{};
constinit std::atomic<bool> handler_installed{false};
constinit struct sigaction program_action{};
constinit std::atomic<bool> handles_process_signals{false};  // Or once did.

void NoteHandler(int signal, sighandler_t handler) {
  const bool is_valid = signal > 0 && signal < NSIG;
  if (is_valid && (MaskOf(signal) & kSentToProcesses) != 0 && handler != SIG_DFL &&
      handler != SIG_IGN) {
    handles_process_signals = true;
  }
}

bool IsHandler(const struct sigaction& action) {
  return action.sa_handler != SIG_DFL && action.sa_handler != SIG_IGN;
}

bool StandsInFor(int signal) { return signal == kSampleSignal && handler_installed; }

// A socket's urgent data comes as SI_KERNEL, so POLL_IN is a perf event's.
bool IsSample(const siginfo_t& info) {
  return info.si_signo == kSampleSignal &&
         (info.si_code == POLL_IN ||
          (info.si_code == SI_TIMER && info.si_value.sival_int == kTimerCookie));
}

void SendAgain(const siginfo_t& info) {
  if (info.si_code == SI_TKILL) {
    Syscall(SYS_rt_tgsigqueueinfo, ProcessId(), ThreadId(), kSampleSignal, &info);
  } else if (Syscall(SYS_rt_sigqueueinfo, ThreadId(), kSampleSignal, &info) != 0) {
    Syscall(SYS_kill, ProcessId(), kSampleSignal);
  }
}

// Really blocks the signal that the program believes blocked. Then sends it again, so that it stays
// pending or finds another thread.
void PassOn(const siginfo_t& info, ucontext_t& context) {
  if (borrowing.exchange(false)) borrower.on_reclaimed();
  sigaddset(&context.uc_sigmask, kSampleSignal);
  ChangeSignalMask(SIG_BLOCK, kSampleMask);
  // A sample that came while this handler ran would stay pending, for the program to find.
  siginfo_t pending;
  const timespec no_wait{};
  while (Syscall(SYS_rt_sigtimedwait, &kSampleMask, &pending, &no_wait, sizeof kSampleMask) > 0) {
    if (IsSample(pending)) continue;
    SendAgain(pending);
    break;
  }
  SendAgain(info);
}

// A sample can be raised just as its thread starts to wait.
int WaitForProgramSignal(const sigset_t* signals, siginfo_t* info, const timespec* timeout) {
  siginfo_t own;
  if (info == nullptr) info = &own;
  for (;;) {
    const int signal = Next_sigtimedwait()(signals, info, timeout);
    if (!StandsInFor(signal) || !IsSample(*info)) return signal;
  }
}

void TakeSample(const ucontext_t& context, bool from_perf) {
  std::pair call(&context, from_perf);
  CallOnSignalStack(
      [](void* argument) {
        const auto [interrupted, perf] = *static_cast<decltype(call)*>(argument);
        borrower.on_sample(*interrupted, perf);
      },
      &call);
}

void OnSignal(int signal, siginfo_t* info, void* raw_context) {
  auto& context = *static_cast<ucontext_t*>(raw_context);
  if (IsSample(*info)) {
    if (borrowing) TakeSample(context, info->si_code == POLL_IN);
    // It matters which thread takes a signal only if a handler could end the main thread's call.
    if (handles_process_signals && MainThreadMayBeBlocked()) {
      LeaveSignalsToTheirThread(MaskIn(context.uc_sigmask));
    }
    return;
  }
  if (HidesBlock(context.uc_sigmask)) return PassOn(*info, context);
  const struct sigaction action = program_action;
  if (!IsHandler(action)) return;
  if ((action.sa_flags & SA_RESETHAND) != 0) program_action.sa_handler = SIG_DFL;
  if ((action.sa_flags & SA_SIGINFO) != 0) {
    action.sa_sigaction(signal, info, raw_context);
  } else {
    action.sa_handler(signal);
  }
}

// Our handler stays in front of the program's, with its flags and mask, to honour hidden blocks.
int InstallHandler(struct sigaction* previous) {
  struct sigaction action = program_action;
  if (!IsHandler(action)) {
    action.sa_flags = SA_RESTART | SA_ONSTACK;
    sigfillset(&action.sa_mask);
  }
  action.sa_flags = (action.sa_flags | SA_SIGINFO) & ~SA_RESETHAND;
  action.sa_sigaction = OnSignal;
  return Next_sigaction()(kSampleSignal, &action, previous);
}

int SetProgramAction(const struct sigaction* action, struct sigaction* previous) {
  const struct sigaction old_action = program_action;
  if (action != nullptr) {
    // A vfork child has handlers of its own, but our memory is its parent's.
    if (InVforkChild()) {
      Next_sigaction()(kSampleSignal, action, nullptr);
    } else {
      if (IsHandler(*action) && !program_has_handler.exchange(true)) borrower.on_reclaimed();
      {
        const SignalBlock block(kAllSignals);
        program_action = *action;
        InstallHandler(nullptr);
      }
      program_has_handler = IsHandler(*action);
      RenewBlock();
    }
  }
  if (previous != nullptr) *previous = old_action;
  return 0;
}

// An alternate stack may have room for one signal's frame and no second, so no sample may come
// while a handler runs there. One with SA_NODEFER may leave by a jump that restores no mask, and
// is left alone.
int SetOtherAction(int signal, const struct sigaction* action, struct sigaction* previous) {
  if (action != nullptr) NoteHandler(signal, action->sa_handler);
  const bool shields = action != nullptr && borrowing && IsHandler(*action) &&
                       (action->sa_flags & (SA_ONSTACK | SA_NODEFER)) == SA_ONSTACK &&
                       sigismember(&action->sa_mask, kSampleSignal) == 0;
  struct sigaction applied{};
  if (shields) {
    applied = *action;
    sigaddset(&applied.sa_mask, kSampleSignal);
  }
  if (Next_sigaction()(signal, shields ? &applied : action, previous) != 0) return -1;
  if (previous != nullptr && (shielded & MaskOf(signal)) != 0) {
    sigdelset(&previous->sa_mask, kSampleSignal);
  }
  if (action != nullptr) shields ? shielded |= MaskOf(signal) : shielded &= ~MaskOf(signal);
  return 0;
}

sighandler_t SetProgramHandler(sighandler_t handler, int flags) {
  struct sigaction action{}, previous{};
  action.sa_handler = handler;
  action.sa_flags = flags;
  SetProgramAction(&action, &previous);
  return previous.sa_handler;
}

}  // namespace

void BorrowSampleSignal(SignalBorrower new_borrower) {
  borrower = new_borrower;
  Next_sigaction()(kSampleSignal, nullptr, &program_action);
  program_has_handler = IsHandler(program_action);
  handler_installed = InstallHandler(nullptr) == 0;
}

bool SampleSignalIsFree() {
  return handler_installed && borrowing && !program_has_handler && !SomeBlockIsReal();
}

void CheckSampleSignal() {
  struct sigaction current{};
  if (!handler_installed || Next_sigaction()(kSampleSignal, nullptr, &current) != 0) return;
  // The action is the program's own just before an exec.
  if (current.sa_sigaction == OnSignal ||
      (current.sa_handler == SIG_IGN && program_action.sa_handler == SIG_IGN)) {
    return;
  }
  handler_installed = false;
  if (borrowing.exchange(false)) borrower.on_reclaimed();
}

void ReturnSampleSignal() { borrowing = false; }

RevealedSignalAction::RevealedSignalAction() {
  if (!handler_installed || program_action.sa_handler != SIG_IGN) return;
  // A vfork child may have set an action of its own.
  struct sigaction current{};
  Next_sigaction()(kSampleSignal, nullptr, &current);
  revealed_ = current.sa_sigaction == OnSignal;
  if (revealed_) Next_sigaction()(kSampleSignal, &program_action, nullptr);
}

RevealedSignalAction::~RevealedSignalAction() {
  const ErrnoGuard errno_guard;
  if (revealed_) InstallHandler(nullptr);
}

}  // namespace gpuprof

GPROF_EXPORT int sigaction(int number, const struct sigaction* action,
                           struct sigaction* previous) noexcept {
  if (gpuprof::StandsInFor(number)) return gpuprof::SetProgramAction(action, previous);
  return gpuprof::SetOtherAction(number, action, previous);
}

GPROF_EXPORT sighandler_t signal(int number, sighandler_t handler) noexcept {
  gpuprof::NoteHandler(number, handler);
  if (!gpuprof::StandsInFor(number) || handler == SIG_ERR) return Next_signal()(number, handler);
  return gpuprof::SetProgramHandler(handler, SA_RESTART);
}

// What `signal` means in strict ISO C.
GPROF_EXPORT sighandler_t __sysv_signal(int number, sighandler_t handler) noexcept {
  gpuprof::NoteHandler(number, handler);
  if (!gpuprof::StandsInFor(number) || handler == SIG_ERR)
    return Next___sysv_signal()(number, handler);
  return gpuprof::SetProgramHandler(handler, SA_RESETHAND | SA_NODEFER);
}

// libc's other names for the same functions, and System V's, call its own sigaction directly.
GPROF_EXPORT int __sigaction(int number, const struct sigaction* action,
                             struct sigaction* previous) noexcept {
  return sigaction(number, action, previous);
}

GPROF_EXPORT sighandler_t bsd_signal(int number, sighandler_t handler) noexcept {
  return signal(number, handler);
}

GPROF_EXPORT sighandler_t ssignal(int number, sighandler_t handler) noexcept {
  return signal(number, handler);
}

GPROF_EXPORT sighandler_t sysv_signal(int number, sighandler_t handler) noexcept {
  return __sysv_signal(number, handler);
}

GPROF_EXPORT sighandler_t sigset(int number, sighandler_t handler) noexcept {
  using namespace gpuprof;
  NoteHandler(number, handler);
  if (!StandsInFor(number) || handler == SIG_ERR) return Next_sigset()(number, handler);
  const bool holds = handler == SIG_HOLD;
  const sighandler_t previous = holds ? program_action.sa_handler : SetProgramHandler(handler, 0);
  return ChangeProgramBlock(holds ? SIG_BLOCK : SIG_UNBLOCK) ? SIG_HOLD : previous;
}

GPROF_EXPORT int sigignore(int number) noexcept {
  if (!gpuprof::StandsInFor(number)) return Next_sigignore()(number);
  gpuprof::SetProgramHandler(SIG_IGN, 0);
  return 0;
}

GPROF_EXPORT int sigtimedwait(const sigset_t* signals, siginfo_t* info, const timespec* timeout) {
  return gpuprof::WaitForProgramSignal(signals, info, timeout);
}

GPROF_EXPORT int sigwaitinfo(const sigset_t* signals, siginfo_t* info) {
  return gpuprof::WaitForProgramSignal(signals, info, nullptr);
}

GPROF_EXPORT int sigwait(const sigset_t* signals, int* received) {
  int signal = 0;
  do {
    signal = gpuprof::WaitForProgramSignal(signals, nullptr, nullptr);
  } while (signal < 0 && errno == EINTR);
  if (signal < 0) return errno;
  *received = signal;
  return 0;
}
