#include "inject/sampler/signal_stack.h"

#include <sys/auxv.h>

#include <algorithm>

#include "inject/linking/hook.h"
#include "inject/sampler/signal_use.h"

GPROF_INTERPOSES(sigaltstack)

namespace gpuprof {
namespace {

// Our alternate stack is large, because the program's handlers run on it too if they ask for such a
// stack and have none.
constexpr size_t kSignalStackBytes = 2 << 20;

GPROF_THREAD_LOCAL char* signal_stack = nullptr;
// The alternate stack that the program believes it has, while ours is installed.
GPROF_THREAD_LOCAL stack_t apparent_stack{.ss_flags = SS_DISABLE};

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
  if (Next_sigaltstack()(requested, previous) != 0) return -1;
  if (signal_stack == nullptr) return 0;
  if (previous != nullptr && previous->ss_sp == signal_stack) *previous = apparent_stack;
  if (const stack_t current = CurrentSignalStack(); borrowing && !CanTakeASignal(current)) {
    apparent_stack = current;
    UseOurSignalStack();
  }
  return 0;
}

}  // namespace

void PrepareSignalStack(ThreadSampling& sampling) {
  if (!borrowing) return;
  if (sampling.signal_stack == nullptr) {
    auto* guard = static_cast<char*>(MapMemory(arch::kLargestPage + kSignalStackBytes));
    if (guard == nullptr) return;
    Syscall(SYS_mprotect, guard, arch::kLargestPage, PROT_NONE);
    sampling.signal_stack = guard + arch::kLargestPage;
  }
  signal_stack = sampling.signal_stack;
  if ((CurrentSignalStack().ss_flags & SS_DISABLE) != 0) UseOurSignalStack();
}

void ReleaseSignalStack(const ThreadSampling& sampling) {
  signal_stack = nullptr;
  const stack_t none{.ss_flags = SS_DISABLE};
  if (CurrentSignalStack().ss_sp == sampling.signal_stack) Syscall(SYS_sigaltstack, &none, nullptr);
}

void CallOnSignalStack(void (*body)(void*), void* argument) {
  if (signal_stack == nullptr) return;
  if (arch::StackPointer() - reinterpret_cast<uintptr_t>(signal_stack) < kSignalStackBytes) {
    return body(argument);
  }
  // We are on the program's alternate stack, which may have room for little more than the kernel.
  arch::CallOnStack(argument, body, signal_stack + kSignalStackBytes);
}

}  // namespace gpuprof

GPROF_EXPORT int sigaltstack(const stack_t* requested, stack_t* previous) noexcept {
  return gpuprof::SetProgramSignalStack(requested, previous);
}
