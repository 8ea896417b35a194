// Hooks on the two functions by which a program installs a seccomp filter through libc. `syscall`
// is also a way to exit, and the way of C++ and Rust to a futex.
#include <linux/futex.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>

#include "collector/base/own_stack.h"
#include "inject/host/filter_program.h"
#include "inject/lifecycle/lifecycle.h"
#include "inject/linking/hook.h"
#include "inject/unwind/memory_probe.h"
#include "inject/waits/os_calls.h"

GPROF_NEXT_FUNCTION(syscall)
GPROF_NEXT_FUNCTION(prctl)

namespace gpuprof {
namespace {

// The kernel checks the flags and the caller's rights before it reads the instructions.
bool KernelWouldAccept(long number, long operation, long flags) {
  const sock_fprog unreadable{.len = 1, .filter = reinterpret_cast<sock_filter*>(1)};
  return arch::Syscall(number, operation, flags, reinterpret_cast<long>(&unreadable), 0, 0, 0) ==
         -EFAULT;
}

// libseccomp passes bad arguments to learn what the kernel supports, and those install nothing.
void BeforeFilter(long number, long operation, long flags, uint64_t address) {
  if (!KernelWouldAccept(number, operation, flags)) return;
  Refusals refusals;
  OnOwnStack([&] {
    MemoryProbe probe;
    sock_fprog program{};
    if (!probe.Read(address, program) ||
        !probe.IsReadable(reinterpret_cast<uint64_t>(program.filter),
                          program.len * sizeof(sock_filter))) {
      return;
    }
    for (size_t i = 0; i < OurSystemCalls().size(); ++i) {
      refusals.Add(i, TreatmentBy({program.filter, program.len}, OurSystemCalls()[i].number));
    }
  });
  PrepareForFilter(refusals);
}

void BeforeStrictMode() { PrepareForFilter({.bits = decltype(Refusals::bits)().set()}); }

[[gnu::noinline]] void Before(long number, long a, long b, long c) {
  if (number == SYS_exit_group) return FinishBeforeExit();
  // The kernel reads these arguments as ints, so their upper halves may hold anything.
  const int operation = static_cast<int>(a), second = static_cast<int>(b);
  if (number == SYS_prctl && operation == PR_SET_SECCOMP) {
    if (second == SECCOMP_MODE_FILTER) BeforeFilter(number, a, b, c);
    if (second == SECCOMP_MODE_STRICT) BeforeStrictMode();
  } else if (number == SYS_seccomp) {
    if (operation == SECCOMP_SET_MODE_FILTER) BeforeFilter(number, a, b, c);
    if (operation == SECCOMP_SET_MODE_STRICT && second == 0 && c == 0) BeforeStrictMode();
  }
}

// Allocators make both calls as they start, when dlsym would call them back. So until the next
// function is known, the hooks go to the kernel themselves.
long CallKernel(long number, long a, long b, long c, long d, long e, long f) {
  constexpr long kLastError = 4095;
  const long result = arch::Syscall(number, a, b, c, d, e, f);
  if (result >= 0 || result < -kLastError) return result;
  errno = static_cast<int>(-result);
  return -1;
}

using SyscallFunction = long (*)(long, ...);

[[gnu::noinline]] long CallFutex(SyscallFunction next, long word, long operation, long c, long d,
                                 long e, long f) {
  const auto* object = reinterpret_cast<const void*>(word);
  const int command = static_cast<int>(operation) & FUTEX_CMD_MASK;
  if (command == FUTEX_WAKE || command == FUTEX_WAKE_BITSET) NoteSignal(object);
  if (command != FUTEX_WAIT && command != FUTEX_WAIT_BITSET) {
    return next(SYS_futex, word, operation, c, d, e, f);
  }
  const Awaited awaited = Awaited::Signal(object);
  const OsCall call("futex");
  const long result = next(SYS_futex, word, operation, c, d, e, f);
  call.End(result == 0 ? awaited : Awaited());
  return result;
}

}  // namespace
}  // namespace gpuprof

// Both functions are variadic, but take only words, which are passed as named arguments would be.
GPROF_EXPORT long HookOnSyscall(long, long, long, long, long, long, long) asm("syscall");
GPROF_EXPORT int HookOnPrctl(int, long, long, long, long) asm("prctl");

long HookOnSyscall(long number, long a, long b, long c, long d, long e, long f) {
  if (number == SYS_seccomp || number == SYS_prctl || number == SYS_exit_group) [[unlikely]] {
    gpuprof::Before(number, a, b, c);
  }
  void* next = next_function_syscall.address.load(std::memory_order_relaxed);
  if (next == nullptr) return gpuprof::CallKernel(number, a, b, c, d, e, f);
  const auto call = reinterpret_cast<gpuprof::SyscallFunction>(next);
  if (number == SYS_futex && gpuprof::TimingOsCalls()) {
    return gpuprof::CallFutex(call, a, b, c, d, e, f);
  }
  return call(number, a, b, c, d, e, f);
}

int HookOnPrctl(int option, long b, long c, long d, long e) {
  gpuprof::Before(SYS_prctl, option, b, c);
  void* next = next_function_prctl.address.load(std::memory_order_relaxed);
  if (next == nullptr) return gpuprof::CallKernel(SYS_prctl, option, b, c, d, e, 0);
  return reinterpret_cast<int (*)(int, ...)>(next)(option, b, c, d, e);
}
