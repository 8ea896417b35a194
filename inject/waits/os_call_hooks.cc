// The hooks behind os_calls.h. A lock that is free costs a test and a jump.
//
// Threads are cancelled inside these calls, so this file is compiled without exception support.
#undef _FORTIFY_SOURCE  // With it, libc's headers would define some of these functions inline.

#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include <type_traits>

#include "inject/linking/hook.h"
#include "inject/python/runtime_state.h"
#include "inject/waits/os_calls.h"

namespace {

using gpuprof::Awaited;
using gpuprof::OsCall;
using gpuprof::format::State;

// A hook's *way* times its call, and says what that waited for. It gets the name, the function and
// the arguments.
struct Alone {
  static auto Call(const char* name, auto next, auto... arguments) {
    const OsCall call(name);
    const auto result = next(arguments...);
    call.End();
    return result;
  }
};

// Runtimes that spin yield their core meanwhile, and then no sample finds them.
struct Yields {
  static int Call(const char* name, auto next) {
    const OsCall call(name, State::kRunnable);
    const int result = next();
    call.End();
    return result;
  }
};

// Of a read or a write, or SIZE_MAX for one in parts.
size_t SizeOf(auto* buffer, auto size, auto... /*rest*/) {
  return std::is_void_v<std::remove_pointer_t<decltype(buffer)>> ? size : SIZE_MAX;
}

struct Reads {
  static ssize_t Call(const char* name, auto next, int descriptor, auto... rest) {
    const OsCall call(name);
    gpuprof::NoteRead(descriptor, SizeOf(rest...), call.Began());
    const ssize_t result = next(descriptor, rest...);
    call.End(result >= 0 ? Awaited::Descriptor(descriptor) : Awaited());
    return result;
  }
};

struct Writes {
  static ssize_t Call(const char* name, auto next, int descriptor, auto... rest) {
    const OsCall call(name);
    gpuprof::NoteWrite(descriptor, SizeOf(rest...), call.Began());
    const ssize_t result = next(descriptor, rest...);
    call.End(result >= 0 ? Awaited::RoomIn(descriptor) : Awaited());
    return result;
  }
};

struct AwaitsEvents {
  static int Call(const char* name, auto next, int poller, epoll_event* events, auto... rest) {
    const OsCall call(name);
    const int result = next(poller, events, rest...);
    call.End(result > 0 ? Awaited::NudgeSince(call.Began(), {events, events + result}) : Awaited());
    return result;
  }
};

struct Polls {
  static int Call(const char* name, auto next, pollfd* descriptors, nfds_t count, auto... rest) {
    const OsCall call(name);
    const int result = next(descriptors, count, rest...);
    call.End(result > 0 ? Awaited::FirstReady({descriptors, count}) : Awaited());
    return result;
  }
};

// For calls that return 0 once what they waited for has come.
int Await(const OsCall& call, const Awaited& awaited, auto next, auto... arguments) {
  const int result = next(arguments...);
  call.End(result == 0 ? awaited : Awaited());
  return result;
}

// MayBlock only looks at the lock. If another thread takes it just afterwards, that wait is left to
// the observer.
struct Locks {
  static bool MayBlock(pthread_mutex_t* mutex, auto... /*rest*/) {
    if (__atomic_load_n(&mutex->__data.__lock, __ATOMIC_RELAXED) == 0) return false;
    const gpuprof::ThreadSlot* thread = gpuprof::this_thread.slot;
    return thread != nullptr && HolderOf(mutex) != thread->tid.load(std::memory_order_relaxed);
  }
  static int Call(const char* name, auto next, pthread_mutex_t* mutex, auto... rest) {
    return Await(OsCall(name), Awaited::Holder(HolderOf(mutex)), next, mutex, rest...);
  }
  static pid_t HolderOf(pthread_mutex_t* mutex) {
    return __atomic_load_n(&mutex->__data.__owner, __ATOMIC_RELAXED);
  }
};

// A read-write lock's word has a bit that stays set after a writer, then one for a writer that has
// it or waits, and then the count of readers.
template <unsigned kBlockingBits>
struct LocksShared {
  static bool MayBlock(pthread_rwlock_t* lock) {
    return (__atomic_load_n(&lock->__data.__readers, __ATOMIC_RELAXED) & kBlockingBits) != 0;
  }
  static int Call(const char* name, auto next, pthread_rwlock_t* lock) {
    const pid_t writer = __atomic_load_n(&lock->__data.__cur_writer, __ATOMIC_RELAXED);
    return Await(OsCall(name), Awaited::Holder(writer), next, lock);
  }
};
using LocksToRead = LocksShared<2>;
using LocksToWrite = LocksShared<~1U>;

struct AwaitsSignal {
  static int Call(const char* name, auto next, pthread_cond_t* condition, auto... rest) {
    const auto gil = gpuprof::python::GilWaitOn(condition);
    if (!gil) return Await(OsCall(name), Awaited::Signal(condition), next, condition, rest...);
    // This wait usually times out, and then asks the holder to let go.
    const OsCall call(name, State::kGil);
    const int result = next(condition, rest...);
    call.End(Awaited::Task(gil->holder));
    return result;
  }
  static int Call(const char* name, auto next, sem_t* semaphore, auto... rest) {
    // A free-threaded collector suspends the other threads in such a wait.
    const auto state = gpuprof::python::IsStoppedForCollector() ? State::kGc : State::kNone;
    return Await(OsCall(name, state), Awaited::Semaphore(semaphore), next, semaphore, rest...);
  }
};

// The last thread to arrive is the one that the others waited for.
struct Meets {
  static int Call(const char* name, auto next, pthread_barrier_t* barrier) {
    gpuprof::NoteSignal(barrier);
    const Awaited awaited = Awaited::Signal(barrier);
    const OsCall call(name);
    const int result = next(barrier);
    call.End(awaited);
    return result;
  }
};

struct Joins {
  static int Call(const char* name, auto next, pthread_t thread, void** result) {
    return Await(OsCall(name), Awaited::Thread(thread), next, thread, result);
  }
};

struct Reaps {
  static pid_t Call(const char* name, auto next, auto... arguments) {
    const OsCall call(name);
    const pid_t child = next(arguments...);
    call.End(Awaited::Task(child));
    return child;
  }
  static int Call(const char* name, auto next, idtype_t type, id_t id, siginfo_t* info, int flags) {
    const OsCall call(name);
    const int result = next(type, id, info, flags);
    call.End(result == 0 && info != nullptr ? Awaited::Task(info->si_pid) : Awaited());
    return result;
  }
};

struct Signals {
  static int Call(const char* /*name*/, auto next, pthread_cond_t* condition) {
    gpuprof::NoteSignal(condition);
    return next(condition);
  }
  static int Call(const char* /*name*/, auto next, sem_t* semaphore) {
    gpuprof::NotePost(semaphore);
    return next(semaphore);
  }
};

template <typename Way, typename Function>
[[gnu::noinline]] auto SlowPath(gpuprof::NextFunction& next_function, const char* name,
                                auto... arguments) {
  const auto next = reinterpret_cast<Function>(next_function.Resolve());
  return gpuprof::TimingOsCalls() ? Way::Call(name, next, arguments...) : next(arguments...);
}

template <typename Way, typename Function>
[[gnu::always_inline]] inline auto Timed(gpuprof::NextFunction& next_function, const char* name,
                                         auto... arguments) {
  void* next = next_function.address.load(std::memory_order_relaxed);
  bool is_timed = gpuprof::TimingOsCalls();
  if constexpr (requires { Way::MayBlock(arguments...); }) {
    is_timed = is_timed && Way::MayBlock(arguments...);
  }
  if (next == nullptr || is_timed)
    return SlowPath<Way, Function>(next_function, name, arguments...);
  return reinterpret_cast<Function>(next)(arguments...);
}

}  // namespace

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are parts of a declaration.
#define HOOK_AS(Way, shown, Result, name, parameters, ...)                      \
  GPROF_EXPORT Result name parameters;                                          \
  GPROF_NEXT_FUNCTION(name)                                                     \
  GPROF_EXPORT Result name parameters {                                         \
    return Timed<Way, Result(*) parameters>(next_function_##name,               \
                                            #shown __VA_OPT__(, ) __VA_ARGS__); \
  }
#define HOOK(Way, Result, name, ...) HOOK_AS(Way, name, Result, name, __VA_ARGS__)
// These hooks have hidden symbol versions, so only programs that were linked to glibc's functions
// find them. Other programs may look for them on a glibc that has nothing to pass the call to. The
// functions moved to libc in 2.34, and so have two versions.
#define HOOK_SINCE_2_30(Way, name, parameters, ...)                                        \
  GPROF_NEXT_FUNCTION(name)                                                                \
  GPROF_EXPORT int gprof_hook_##name parameters {                                          \
    return Timed<Way, int(*) parameters>(next_function_##name, #name, __VA_ARGS__);        \
  }                                                                                        \
  GPROF_EXPORT [[gnu::alias("gprof_hook_" #name)]] int gprof_hook_moved_##name parameters; \
  asm(".symver gprof_hook_" #name ", " #name                                               \
      "@GLIBC_2.30\n"                                                                      \
      ".symver gprof_hook_moved_" #name ", " #name "@GLIBC_2.34");
// NOLINTEND(bugprone-macro-parentheses)

// clang-format off
HOOK(Alone, unsigned, sleep, (unsigned a), a)
HOOK(Alone, int, usleep, (useconds_t a), a)
HOOK(Alone, int, nanosleep, (const timespec* a, timespec* b), a, b)
HOOK(Alone, int, clock_nanosleep, (clockid_t a, int b, const timespec* c, timespec* d), a, b, c, d)
HOOK(Yields, int, sched_yield, () noexcept)

HOOK(Polls, int, poll, (pollfd* a, nfds_t b, int c), a, b, c)
HOOK(Polls, int, ppoll, (pollfd* a, nfds_t b, const timespec* c, const sigset_t* d), a, b, c, d)
HOOK(Alone, int, select, (int a, fd_set* b, fd_set* c, fd_set* d, timeval* e), a, b, c, d, e)
HOOK(Alone, int, pselect, (int a, fd_set* b, fd_set* c, fd_set* d, const timespec* e, const sigset_t* f), a, b, c, d, e, f)
HOOK(AwaitsEvents, int, epoll_wait, (int a, epoll_event* b, int c, int d), a, b, c, d)
HOOK(AwaitsEvents, int, epoll_pwait, (int a, epoll_event* b, int c, int d, const sigset_t* e), a, b, c, d, e)

HOOK(Reads, ssize_t, read, (int a, void* b, size_t c), a, b, c)
HOOK(Reads, ssize_t, readv, (int a, const iovec* b, int c), a, b, c)
HOOK(Writes, ssize_t, write, (int a, const void* b, size_t c), a, b, c)
HOOK(Writes, ssize_t, writev, (int a, const iovec* b, int c), a, b, c)
HOOK(Alone, ssize_t, pread, (int a, void* b, size_t c, off_t d), a, b, c, d)
HOOK(Alone, ssize_t, pwrite, (int a, const void* b, size_t c, off_t d), a, b, c, d)
HOOK_AS(Alone, pread, ssize_t, pread64, (int a, void* b, size_t c, off64_t d), a, b, c, d)
HOOK_AS(Alone, pwrite, ssize_t, pwrite64, (int a, const void* b, size_t c, off64_t d), a, b, c, d)
HOOK(Reads, ssize_t, recv, (int a, void* b, size_t c, int d), a, b, c, d)
HOOK(Writes, ssize_t, send, (int a, const void* b, size_t c, int d), a, b, c, d)
HOOK(Reads, ssize_t, recvfrom, (int a, void* b, size_t c, int d, sockaddr* e, socklen_t* f), a, b, c, d, e, f)
HOOK(Reads, ssize_t, recvmsg, (int a, msghdr* b, int c), a, b, c)
HOOK(Writes, ssize_t, sendmsg, (int a, const msghdr* b, int c), a, b, c)
HOOK(Alone, int, accept, (int a, sockaddr* b, socklen_t* c), a, b, c)
HOOK(Alone, int, accept4, (int a, sockaddr* b, socklen_t* c, int d), a, b, c, d)
HOOK(Alone, int, fsync, (int a), a)
HOOK(Alone, int, fdatasync, (int a), a)

// What the above become in programs built with _FORTIFY_SOURCE.
HOOK_AS(Reads, read, ssize_t, __read_chk, (int a, void* b, size_t c, size_t d), a, b, c, d)
HOOK_AS(Polls, poll, int, __poll_chk, (pollfd* a, nfds_t b, int c, size_t d), a, b, c, d)

HOOK(Locks, int, pthread_mutex_lock, (pthread_mutex_t* a) noexcept, a)
HOOK(Locks, int, pthread_mutex_timedlock, (pthread_mutex_t* a, const timespec* b) noexcept, a, b)
HOOK(LocksToRead, int, pthread_rwlock_rdlock, (pthread_rwlock_t* a) noexcept, a)
HOOK(LocksToWrite, int, pthread_rwlock_wrlock, (pthread_rwlock_t* a) noexcept, a)
// exports.map.in gives these four a version, so that callers of glibc's older ones bypass us.
HOOK(AwaitsSignal, int, pthread_cond_wait, (pthread_cond_t* a, pthread_mutex_t* b), a, b)
HOOK(AwaitsSignal, int, pthread_cond_timedwait, (pthread_cond_t* a, pthread_mutex_t* b, const timespec* c), a, b, c)
HOOK(Signals, int, pthread_cond_signal, (pthread_cond_t* a) noexcept, a)
HOOK(Signals, int, pthread_cond_broadcast, (pthread_cond_t* a) noexcept, a)
HOOK(AwaitsSignal, int, sem_wait, (sem_t* a), a)
HOOK(AwaitsSignal, int, sem_timedwait, (sem_t* a, const timespec* b), a, b)
HOOK(Signals, int, sem_post, (sem_t* a) noexcept, a)
HOOK_SINCE_2_30(AwaitsSignal, pthread_cond_clockwait, (pthread_cond_t* a, pthread_mutex_t* b, clockid_t c, const timespec* d), a, b, c, d)
HOOK_SINCE_2_30(AwaitsSignal, sem_clockwait, (sem_t* a, clockid_t b, const timespec* c), a, b, c)
HOOK(Meets, int, pthread_barrier_wait, (pthread_barrier_t* a) noexcept, a)
HOOK(Joins, int, pthread_join, (pthread_t a, void** b), a, b)

HOOK(Reaps, pid_t, wait, (int* a), a)
HOOK(Reaps, pid_t, waitpid, (pid_t a, int* b, int c), a, b, c)
HOOK(Reaps, int, waitid, (idtype_t a, id_t b, siginfo_t* c, int d), a, b, c, d)
HOOK(Reaps, pid_t, wait4, (pid_t a, int* b, int c, rusage* d) noexcept, a, b, c, d)
// clang-format on
