// Kernel services for code that runs on the program's threads. Everything here is
// async-signal-safe, leaves errno alone and is no cancellation point.
#pragma once

#include <sys/mman.h>
#include <sys/syscall.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdint>
#include <ctime>
#include <type_traits>

#include "collector/arch/arch.h"

// A thread-local variable with the initial-exec TLS model. The default model may allocate on first
// use, which a signal handler must not.
#define GPROF_THREAD_LOCAL __attribute__((tls_model("initial-exec"))) constinit thread_local

// For older kernel headers. These numbers are the same on every architecture.
#ifndef SYS_clone3
#define SYS_clone3 435
#endif
#ifndef SYS_close_range
#define SYS_close_range 436
#endif

namespace gpuprof {

inline constexpr uint64_t kMillisecond = 1'000'000;
inline constexpr uint64_t kSecond = 1000 * kMillisecond;
inline constexpr uint64_t kNever = UINT64_MAX;

// The system calls for which a seccomp filter might kill the process, by number.
inline constinit std::array<std::atomic<bool>, 1024> forbidden_calls{};

// Returns -errno on failure, and -ENOSYS in place of making a forbidden call.
template <typename... Arguments>
long Syscall(long number, Arguments... arguments) {
  [[maybe_unused]] const auto as_word = [](auto argument) {
    if constexpr (std::is_integral_v<decltype(argument)> || std::is_enum_v<decltype(argument)>) {
      return static_cast<long>(argument);
    } else {
      return reinterpret_cast<long>(argument);
    }
  };
  if (forbidden_calls[number].load(std::memory_order_relaxed)) return -ENOSYS;
  const long words[6] = {as_word(arguments)...};
  return arch::Syscall(number, words[0], words[1], words[2], words[3], words[4], words[5]);
}

inline pid_t ThreadId() { return Syscall(SYS_gettid); }
inline pid_t ProcessId() { return Syscall(SYS_getpid); }

inline uint64_t ToNs(const timespec& time) { return time.tv_sec * kSecond + time.tv_nsec; }
inline timespec ToTimespec(uint64_t ns) {
  return {static_cast<time_t>(ns / kSecond), static_cast<long>(ns % kSecond)};
}

// Returns 0 if the clock is gone, as an ended thread's is.
inline uint64_t KernelClockNs(clockid_t clock) {
  timespec time{};
  Syscall(SYS_clock_gettime, clock, &time);
  return ToNs(time);
}

// The kernel's id for a thread's CPU clock. pthread_getcpuclockid would need a valid pthread_t.
inline clockid_t CpuClockOf(pid_t tid) {
  return static_cast<clockid_t>(~static_cast<unsigned>(tid) << 3 | 6);
}
inline uint64_t ThreadCpuNs(pid_t tid) { return KernelClockNs(CpuClockOf(tid)); }
inline uint64_t ProcessCpuNs() { return KernelClockNs(CLOCK_PROCESS_CPUTIME_ID); }

// For deadlines, which must hold even when the program replaces clock_gettime.
inline uint64_t SteadyNs() { return KernelClockNs(CLOCK_MONOTONIC); }

inline void Pause(uint64_t ns) {
  const timespec time = ToTimespec(ns);
  Syscall(SYS_nanosleep, &time, nullptr);
}

// Zeroed memory, or null. Pages cost nothing until they are touched.
inline void* MapMemory(size_t bytes) {
  const long address = Syscall(SYS_mmap, nullptr, bytes, PROT_READ | PROT_WRITE,
                               MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (address < 0) return nullptr;
  Syscall(SYS_madvise, address, bytes, MADV_NOHUGEPAGE);
  return reinterpret_cast<void*>(address);
}

// The kernel's form of a signal set.
using SignalMask = uint64_t;
constexpr SignalMask MaskOf(int signal) { return SignalMask{1} << (signal - 1); }
// glibc needs 32 and 33 to reach every thread, for cancellation and setuid.
inline constexpr SignalMask kAllSignals = ~(MaskOf(32) | MaskOf(33));

inline SignalMask MaskIn(const sigset_t& set) {
  SignalMask mask = 0;
  __builtin_memcpy(&mask, &set, sizeof mask);
  return mask;
}

// Returns the previous mask.
inline SignalMask ChangeSignalMask(int how, SignalMask mask) {
  SignalMask previous = 0;
  Syscall(SYS_rt_sigprocmask, how, &mask, &previous, sizeof mask);
  return previous;
}

class SignalBlock {
 public:
  explicit SignalBlock(SignalMask mask) : previous_(ChangeSignalMask(SIG_BLOCK, mask)) {}
  SignalBlock(const SignalBlock&) = delete;
  ~SignalBlock() { ChangeSignalMask(SIG_SETMASK, previous_); }
  SignalMask Previous() const { return previous_; }

 private:
  SignalMask previous_;
};

// For hooks that go on to call libc.
class ErrnoGuard {
 public:
  ErrnoGuard() = default;
  ErrnoGuard(const ErrnoGuard&) = delete;
  ~ErrnoGuard() { errno = saved_; }

 private:
  int saved_ = errno;
};

}  // namespace gpuprof
