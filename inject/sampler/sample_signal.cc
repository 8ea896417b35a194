// Compiled without exception support: the program's handlers may unwind through these frames.
#include "inject/sampler/sample_signal.h"

#include <sys/auxv.h>

#include <algorithm>
#include <cstring>

#include "collector/base/system.h"
#include "inject/linking/hook.h"
#include "inject/session/gate.h"

extern "C" sighandler_t __sysv_signal(int, sighandler_t) noexcept;

GPROF_INTERPOSES(sigaction)
GPROF_INTERPOSES(signal)
GPROF_INTERPOSES(__sysv_signal)
GPROF_INTERPOSES(pthread_sigmask)
GPROF_INTERPOSES(sigtimedwait)

namespace gpuprof {
namespace {

constexpr SignalMask kSampleMask = MaskOf(kSampleSignal);
// Our alternate stack is large, because the program's handlers run on it too if they ask for such a
// stack and have none.
constexpr size_t kSignalStackBytes = 2 << 20;

constinit SignalBorrower borrower{};
constinit std::atomic<bool> handler_installed{false};
// True from the first instruction, since threads may start before our constructor.
constinit std::atomic<bool> borrowing{true};
constinit struct sigaction program_action{};

// The signals in whose handlers we have blocked ours, and the program has not.
constinit std::atomic<SignalMask> shielded{0};

// The program has blocked the signal in this thread, and we have not.
GPROF_THREAD_LOCAL bool block_is_hidden = false;
GPROF_THREAD_LOCAL char* signal_stack = nullptr;
// The alternate stack that the program believes it has, while ours is installed.
GPROF_THREAD_LOCAL stack_t apparent_stack{.ss_flags = SS_DISABLE};

bool IsHandler(const struct sigaction& action) {
  return action.sa_handler != SIG_DFL && action.sa_handler != SIG_IGN;
}

bool StandsInFor(int signal) { return signal == kSampleSignal && handler_installed; }

void Reclaim() {
  if (borrowing.exchange(false)) borrower.on_reclaimed();
}

void TakeSample(const ucontext_t& context, bool from_perf) {
  struct Call {
    const ucontext_t& context;
    bool from_perf;
  } call{context, from_perf};
  const auto run = [](void* argument) {
    const auto& [interrupted, perf] = *static_cast<Call*>(argument);
    borrower.on_sample(interrupted, perf);
  };
  const auto offset =
      reinterpret_cast<uintptr_t>(&call) - reinterpret_cast<uintptr_t>(signal_stack);
  if (offset < kSignalStackBytes) {
    run(&call);
  } else {
    // We are on the program's alternate stack, which may have room for little more than the kernel.
    arch::CallOnStack(&call, run, signal_stack + kSignalStackBytes);
  }
}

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
  Reclaim();
  block_is_hidden = false;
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

void OnSignal(int signal, siginfo_t* info, void* raw_context) {
  auto& context = *static_cast<ucontext_t*>(raw_context);
  if (IsSample(*info)) {
    if (borrowing && signal_stack != nullptr) TakeSample(context, info->si_code == POLL_IN);
    return;
  }
  if (block_is_hidden) return PassOn(*info, context);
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
    const bool shares_memory = gate.pid != 0 && !SessionIsOurs();
    if (shares_memory) {
      Next_sigaction()(kSampleSignal, action, nullptr);
    } else {
      if (IsHandler(*action)) Reclaim();
      const SignalBlock block(kAllSignals);
      program_action = *action;
      InstallHandler(nullptr);
    }
  }
  if (previous != nullptr) *previous = old_action;
  return 0;
}

// An alternate stack may have room for one signal's frame and no second, so no sample may come
// while a handler runs there. One with SA_NODEFER may leave by a jump that restores no mask, and
// is left alone.
int SetOtherAction(int signal, const struct sigaction* action, struct sigaction* previous) {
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

int SetProgramMask(int how, const sigset_t* requested, sigset_t* previous) {
  if (!borrowing) {
    if (block_is_hidden) ChangeSignalMask(SIG_BLOCK, kSampleMask);
    block_is_hidden = false;
    return Next_pthread_sigmask()(how, requested, previous);
  }
  const bool was_hidden = block_is_hidden;
  const bool named = requested != nullptr && sigismember(requested, kSampleSignal) == 1;
  const bool blocks = named && how != SIG_UNBLOCK;
  sigset_t applied, old_mask;
  if (requested != nullptr) applied = *requested;
  if (blocks) sigdelset(&applied, kSampleSignal);
  const int error =
      Next_pthread_sigmask()(how, requested != nullptr ? &applied : nullptr, &old_mask);
  if (error != 0) return error;

  if (blocks && sigismember(&old_mask, kSampleSignal) == 1) {
    // The kernel blocked it for a handler, and will restore the mask without telling us.
    ChangeSignalMask(SIG_BLOCK, kSampleMask);
  } else if (named || (requested != nullptr && how == SIG_SETMASK)) {
    block_is_hidden = blocks;
  }
  if (previous != nullptr) {
    if (was_hidden) sigaddset(&old_mask, kSampleSignal);
    // The kernel fills only this much of a set, and callers may rely on that.
    std::memcpy(previous, &old_mask, sizeof(SignalMask));
  }
  return 0;
}

void UseOurSignalStack() {
  const stack_t ours{.ss_sp = signal_stack, .ss_size = kSignalStackBytes};
  Syscall(SYS_sigaltstack, &ours, nullptr);
}

stack_t CurrentSignalStack() {
  stack_t current{};
  Syscall(SYS_sigaltstack, nullptr, &current);
  return current;
}

// MINSIGSTKSZ dates from smaller register files. A signal on a stack of that size kills the
// process.
bool CanTakeASignal(const stack_t& stack) {
  constexpr unsigned long kMinimumFromKernel = 51;  // AT_MINSIGSTKSZ, which old kernels lack.
  const ErrnoGuard errno_guard;
  const size_t needed = std::max(getauxval(kMinimumFromKernel), 4096UL) + 512;
  return (stack.ss_flags & SS_DISABLE) == 0 && stack.ss_size >= needed;
}

int SetProgramSignalStack(const stack_t* requested, stack_t* previous) {
  const SignalBlock no_sample_meanwhile(kSampleMask);
  const long result = Syscall(SYS_sigaltstack, requested, previous);
  if (result < 0) {
    errno = -result;
    return -1;
  }
  if (signal_stack == nullptr) return 0;
  if (previous != nullptr && previous->ss_sp == signal_stack) *previous = apparent_stack;
  if (const stack_t current = CurrentSignalStack(); !CanTakeASignal(current)) {
    apparent_stack = current;
    UseOurSignalStack();
  }
  return 0;
}

}  // namespace

bool BorrowSampleSignal(SignalBorrower new_borrower) {
  borrower = new_borrower;
  Next_sigaction()(kSampleSignal, nullptr, &program_action);
  if (IsHandler(program_action)) return false;
  handler_installed = InstallHandler(nullptr) == 0;
  return handler_installed;
}

void ReturnSampleSignal() { borrowing = false; }

void PrepareThreadForSamples(ThreadSampling& sampling) {
  if (!borrowing) return;
  if (sampling.signal_stack == nullptr) {
    auto* guard = static_cast<char*>(MapMemory(arch::kLargestPage + kSignalStackBytes));
    if (guard == nullptr) return;
    Syscall(SYS_mprotect, guard, arch::kLargestPage, PROT_NONE);
    sampling.signal_stack = guard + arch::kLargestPage;
  }
  signal_stack = sampling.signal_stack;
  if ((CurrentSignalStack().ss_flags & SS_DISABLE) != 0) UseOurSignalStack();
  if ((ChangeSignalMask(SIG_BLOCK, 0) & kSampleMask) != 0) {
    block_is_hidden = true;
    ChangeSignalMask(SIG_UNBLOCK, kSampleMask);
  }
}

void ReleaseSignalStack(const ThreadSampling& sampling) {
  signal_stack = nullptr;
  const stack_t none{.ss_flags = SS_DISABLE};
  if (CurrentSignalStack().ss_sp == sampling.signal_stack) Syscall(SYS_sigaltstack, &none, nullptr);
}

RevealedSignalMask::RevealedSignalMask()
    : revealed_(block_is_hidden && (ChangeSignalMask(SIG_BLOCK, kSampleMask) & kSampleMask) == 0) {}

RevealedSignalMask::~RevealedSignalMask() {
  if (revealed_) ChangeSignalMask(SIG_UNBLOCK, kSampleMask);
}

}  // namespace gpuprof

GPROF_EXPORT int sigaction(int number, const struct sigaction* action,
                           struct sigaction* previous) noexcept {
  if (gpuprof::StandsInFor(number)) return gpuprof::SetProgramAction(action, previous);
  return gpuprof::SetOtherAction(number, action, previous);
}

GPROF_EXPORT sighandler_t signal(int number, sighandler_t handler) noexcept {
  if (!gpuprof::StandsInFor(number) || handler == SIG_ERR) return Next_signal()(number, handler);
  return gpuprof::SetProgramHandler(handler, SA_RESTART);
}

// What `signal` means in strict ISO C.
GPROF_EXPORT sighandler_t __sysv_signal(int number, sighandler_t handler) noexcept {
  if (!gpuprof::StandsInFor(number) || handler == SIG_ERR)
    return Next___sysv_signal()(number, handler);
  return gpuprof::SetProgramHandler(handler, SA_RESETHAND | SA_NODEFER);
}

GPROF_EXPORT int pthread_sigmask(int how, const sigset_t* requested, sigset_t* previous) noexcept {
  return gpuprof::SetProgramMask(how, requested, previous);
}

GPROF_EXPORT int sigprocmask(int how, const sigset_t* requested, sigset_t* previous) noexcept {
  const int error = gpuprof::SetProgramMask(how, requested, previous);
  if (error != 0) errno = error;
  return error != 0 ? -1 : 0;
}

GPROF_EXPORT int sigaltstack(const stack_t* requested, stack_t* previous) noexcept {
  return gpuprof::SetProgramSignalStack(requested, previous);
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
