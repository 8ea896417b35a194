#include "inject/sampler/signal_mask.h"

#include <cstring>
#include <utility>

#include "inject/linking/hook.h"
#include "inject/session/gate.h"

GPROF_INTERPOSES(pthread_sigmask)
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
GPROF_INTERPOSES(sighold)
GPROF_INTERPOSES(sigrelse)

namespace gpuprof {
namespace {

constexpr SignalMask kProxyMask = MaskOf(SIGSTKFLT);

// The threads that block the signal for real, because the program had a handler when they did so.
constinit std::atomic<int> real_blocks{0};
GPROF_THREAD_LOCAL bool block_is_real = false;
// What the program has blocked in this thread, if the kernel blocks the proxy.
GPROF_THREAD_LOCAL SignalMask proxy_means = kProxyMask;

SignalMask ApparentMask(SignalMask real) {
  return (real & kProxyMask) != 0 ? (real & ~kProxyMask) | proxy_means : real;
}

void NoteRealBlock(bool is_real) {
  real_blocks += int{is_real} - int{std::exchange(block_is_real, is_real)};
}

// Returns the real mask that is to stand for `wanted`, in place of `real`.
SignalMask RealMaskFor(SignalMask wanted, SignalMask real) {
  const bool blocks = (wanted & kSampleMask) != 0;
  // The kernel blocks the signal for a handler, and will restore the mask without telling us.
  const bool is_kernels = (real & kSampleMask) != 0 && !block_is_real;
  const bool hides = blocks && borrowing && !is_kernels && !program_has_handler;
  NoteRealBlock(blocks && !is_kernels && !hides);
  if (hides) {
    proxy_means = wanted & (kSampleMask | kProxyMask);
  } else if ((wanted & kProxyMask) != 0 && !(blocks && is_kernels)) {
    proxy_means = kProxyMask;
  }
  return hides ? (wanted & ~kSampleMask) | kProxyMask : wanted;
}

// A program that has jumped out of a handler without restoring its mask then unblocks the handler's
// signal, and knows nothing of the block that we added.
void DropShieldAfterJump(SignalMask unblocked) {
  if ((unblocked & shielded) == 0 || block_is_real) return;
  stack_t alternate{};
  Syscall(SYS_sigaltstack, nullptr, &alternate);
  if ((alternate.ss_flags & SS_ONSTACK) == 0 &&
      (ChangeSignalMask(SIG_BLOCK, 0) & unblocked & shielded) != 0) {
    ChangeSignalMask(SIG_UNBLOCK, kSampleMask);
  }
}

int SetProgramMask(int how, const sigset_t* requested, sigset_t* previous) {
  const SignalMask named = requested != nullptr ? MaskIn(*requested) : 0;
  if (how == SIG_UNBLOCK) DropShieldAfterJump(named);
  const bool is_valid = how == SIG_BLOCK || how == SIG_UNBLOCK || how == SIG_SETMASK;
  const bool concerns_us = (named & (kSampleMask | kProxyMask)) != 0 ||
                           (requested != nullptr && how == SIG_SETMASK && block_is_real);
  sigset_t set;
  sigemptyset(&set);
  const bool is_plain = !is_valid || !concerns_us || (!borrowing && proxy_means == kProxyMask);
  if (const int error = Next_pthread_sigmask()(how, is_plain ? requested : nullptr, &set)) {
    return error;
  }
  const SignalMask real = MaskIn(set), apparent = ApparentMask(real);
  if (!is_plain) {
    const SignalMask wanted = how == SIG_SETMASK ? named
                              : how == SIG_BLOCK ? apparent | named
                                                 : apparent & ~named;
    // A vfork child has a mask of its own, but our state is its parent's.
    const SignalMask next = InVforkChild() ? wanted : RealMaskFor(wanted, real);
    std::memcpy(&set, &next, sizeof next);
    Next_pthread_sigmask()(SIG_SETMASK, &set, nullptr);
  }
  // The kernel fills only this much of a set, and callers may rely on that.
  if (previous != nullptr) std::memcpy(previous, &apparent, sizeof apparent);
  return 0;
}

}  // namespace

void HideInheritedBlock() {
  if (!borrowing) return;
  // A new thread inherits a real block, and is in no handler.
  if (const SignalMask real = ChangeSignalMask(SIG_BLOCK, 0); (real & kSampleMask) != 0) {
    ChangeSignalMask(SIG_SETMASK, RealMaskFor(ApparentMask(real), 0));
  }
}

void ForgetBlock() { NoteRealBlock(false); }

bool HidesBlock(const sigset_t& real) {
  return (ApparentMask(MaskIn(real)) & ~MaskIn(real) & kSampleMask) != 0;
}

bool SomeBlockIsReal() { return real_blocks != 0; }

void RenewBlock() {
  const SignalMask real = ChangeSignalMask(SIG_BLOCK, 0);
  const SignalMask renewed = RealMaskFor(ApparentMask(real), real);
  if (renewed != real) ChangeSignalMask(SIG_SETMASK, renewed);
}

bool ChangeProgramBlock(int how) {
  sigset_t set, previous;
  sigemptyset(&set);
  sigaddset(&set, kSampleSignal);
  SetProgramMask(how, &set, &previous);
  return (MaskIn(previous) & kSampleMask) != 0;
}

RevealedSignalMask::RevealedSignalMask() {
  if (proxy_means == kProxyMask) return;
  const SignalMask real = ChangeSignalMask(SIG_BLOCK, 0);
  if (ApparentMask(real) != real) real_mask_ = ChangeSignalMask(SIG_SETMASK, ApparentMask(real));
}

RevealedSignalMask::~RevealedSignalMask() {
  if (real_mask_) ChangeSignalMask(SIG_SETMASK, *real_mask_);
}

}  // namespace gpuprof

GPROF_EXPORT int pthread_sigmask(int how, const sigset_t* requested, sigset_t* previous) noexcept {
  return gpuprof::SetProgramMask(how, requested, previous);
}

GPROF_EXPORT int sigprocmask(int how, const sigset_t* requested, sigset_t* previous) noexcept {
  const int error = gpuprof::SetProgramMask(how, requested, previous);
  if (error != 0) errno = error;
  return error != 0 ? -1 : 0;
}

GPROF_EXPORT int sighold(int number) noexcept {
  if (number != gpuprof::kSampleSignal) return Next_sighold()(number);
  gpuprof::ChangeProgramBlock(SIG_BLOCK);
  return 0;
}

GPROF_EXPORT int sigrelse(int number) noexcept {
  if (number != gpuprof::kSampleSignal) return Next_sigrelse()(number);
  gpuprof::ChangeProgramBlock(SIG_UNBLOCK);
  return 0;
}
