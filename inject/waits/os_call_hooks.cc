// The hooks behind os_calls.h. Unless it is timed, a call costs a test and a jump.
//
// Threads are cancelled inside these calls, so this file is compiled without exception support.
#undef _FORTIFY_SOURCE  // With it, libc's headers would define some of these functions inline.

#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "inject/linking/hook.h"
#include "inject/waits/os_calls.h"

namespace {

enum class Purpose : uint8_t { kWork, kPause };

template <Purpose kPurpose>
[[gnu::always_inline]] inline bool IsTimed() {
  if (kPurpose == Purpose::kWork) return gpuprof::timing_os_calls.load(std::memory_order_relaxed);
  return gpuprof::timing_pauses.load(std::memory_order_relaxed) && gpuprof::ThreadPausesMatter();
}

template <Purpose kPurpose, typename Function, typename... Arguments>
[[gnu::noinline]] auto SlowPath(gpuprof::NextFunction& next_function, const char* name,
                                Arguments... arguments) {
  const auto next = reinterpret_cast<Function>(next_function.Resolve());
  if (!IsTimed<kPurpose>()) return next(arguments...);
  const uint64_t began = gpuprof::BeginOsCall();
  const auto result = next(arguments...);
  gpuprof::EndOsCall(name, began);
  return result;
}

template <Purpose kPurpose, typename Function, typename... Arguments>
[[gnu::always_inline]] inline auto Timed(gpuprof::NextFunction& next_function, const char* name,
                                         Arguments... arguments) {
  void* next = next_function.address.load(std::memory_order_relaxed);
  if (next == nullptr || IsTimed<kPurpose>()) [[unlikely]] {
    return SlowPath<kPurpose, Function>(next_function, name, arguments...);
  }
  return reinterpret_cast<Function>(next)(arguments...);
}

}  // namespace

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are parts of a declaration.
#define HOOK(purpose, shown, Result, name, parameters, ...)                            \
  GPROF_EXPORT Result name parameters;                                                 \
  GPROF_NEXT_FUNCTION(name)                                                            \
  GPROF_EXPORT Result name parameters {                                                \
    return Timed<Purpose::purpose, Result(*) parameters>(next_function_##name, #shown, \
                                                         __VA_ARGS__);                 \
  }
#define TIMED(Result, name, ...) HOOK(kWork, name, Result, name, __VA_ARGS__)
#define PAUSE(Result, name, ...) HOOK(kPause, name, Result, name, __VA_ARGS__)
// These hooks have hidden symbol versions, so only programs that were linked to glibc's functions
// find them. Other programs may look for them on a glibc that has nothing to pass the call to. The
// functions moved to libc in 2.34, and so have two versions.
#define PAUSE_SINCE_2_30(name, parameters, ...)                                                 \
  GPROF_NEXT_FUNCTION(name)                                                                     \
  GPROF_EXPORT int gprof_hook_##name parameters {                                               \
    return Timed<Purpose::kPause, int(*) parameters>(next_function_##name, #name, __VA_ARGS__); \
  }                                                                                             \
  GPROF_EXPORT [[gnu::alias("gprof_hook_" #name)]] int gprof_hook_moved_##name parameters;      \
  asm(".symver gprof_hook_" #name ", " #name                                                    \
      "@GLIBC_2.30\n"                                                                           \
      ".symver gprof_hook_moved_" #name ", " #name "@GLIBC_2.34");
// NOLINTEND(bugprone-macro-parentheses)

// clang-format off
PAUSE(unsigned, sleep, (unsigned a), a)
PAUSE(int, usleep, (useconds_t a), a)
PAUSE(int, nanosleep, (const timespec* a, timespec* b), a, b)
PAUSE(int, clock_nanosleep, (clockid_t a, int b, const timespec* c, timespec* d), a, b, c, d)

PAUSE(int, poll, (pollfd* a, nfds_t b, int c), a, b, c)
PAUSE(int, ppoll, (pollfd* a, nfds_t b, const timespec* c, const sigset_t* d), a, b, c, d)
PAUSE(int, select, (int a, fd_set* b, fd_set* c, fd_set* d, timeval* e), a, b, c, d, e)
PAUSE(int, pselect, (int a, fd_set* b, fd_set* c, fd_set* d, const timespec* e, const sigset_t* f), a, b, c, d, e, f)
PAUSE(int, epoll_wait, (int a, epoll_event* b, int c, int d), a, b, c, d)
PAUSE(int, epoll_pwait, (int a, epoll_event* b, int c, int d, const sigset_t* e), a, b, c, d, e)

TIMED(ssize_t, read, (int a, void* b, size_t c), a, b, c)
TIMED(ssize_t, write, (int a, const void* b, size_t c), a, b, c)
TIMED(ssize_t, readv, (int a, const iovec* b, int c), a, b, c)
TIMED(ssize_t, writev, (int a, const iovec* b, int c), a, b, c)
TIMED(ssize_t, pread, (int a, void* b, size_t c, off_t d), a, b, c, d)
TIMED(ssize_t, pwrite, (int a, const void* b, size_t c, off_t d), a, b, c, d)
HOOK(kWork, pread, ssize_t, pread64, (int a, void* b, size_t c, off64_t d), a, b, c, d)
HOOK(kWork, pwrite, ssize_t, pwrite64, (int a, const void* b, size_t c, off64_t d), a, b, c, d)
TIMED(ssize_t, recv, (int a, void* b, size_t c, int d), a, b, c, d)
TIMED(ssize_t, send, (int a, const void* b, size_t c, int d), a, b, c, d)
TIMED(ssize_t, recvmsg, (int a, msghdr* b, int c), a, b, c)
TIMED(ssize_t, sendmsg, (int a, const msghdr* b, int c), a, b, c)
TIMED(int, fsync, (int a), a)

// What the above become in programs built with _FORTIFY_SOURCE.
HOOK(kWork, read, ssize_t, __read_chk, (int a, void* b, size_t c, size_t d), a, b, c, d)
HOOK(kPause, poll, int, __poll_chk, (pollfd* a, nfds_t b, int c, size_t d), a, b, c, d)

TIMED(int, pthread_mutex_lock, (pthread_mutex_t* a) noexcept, a)
TIMED(int, pthread_mutex_timedlock, (pthread_mutex_t* a, const timespec* b) noexcept, a, b)
TIMED(int, pthread_rwlock_rdlock, (pthread_rwlock_t* a) noexcept, a)
TIMED(int, pthread_rwlock_wrlock, (pthread_rwlock_t* a) noexcept, a)
// exports.map.in gives these two a version, so that callers of glibc's older ones bypass us.
PAUSE(int, pthread_cond_wait, (pthread_cond_t* a, pthread_mutex_t* b), a, b)
PAUSE(int, pthread_cond_timedwait, (pthread_cond_t* a, pthread_mutex_t* b, const timespec* c), a, b, c)
PAUSE(int, sem_wait, (sem_t* a), a)
PAUSE(int, sem_timedwait, (sem_t* a, const timespec* b), a, b)
PAUSE_SINCE_2_30(pthread_cond_clockwait, (pthread_cond_t* a, pthread_mutex_t* b, clockid_t c, const timespec* d), a, b, c, d)
PAUSE_SINCE_2_30(sem_clockwait, (sem_t* a, clockid_t b, const timespec* c), a, b, c)
PAUSE(int, pthread_join, (pthread_t a, void** b), a, b)

PAUSE(pid_t, wait, (int* a), a)
PAUSE(pid_t, waitpid, (pid_t a, int* b, int c), a, b, c)
PAUSE(int, waitid, (idtype_t a, id_t b, siginfo_t* c, int d), a, b, c, d)
PAUSE(pid_t, wait4, (pid_t a, int* b, int c, rusage* d) noexcept, a, b, c, d)
// clang-format on
