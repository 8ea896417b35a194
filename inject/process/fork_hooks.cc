// Hooks that give a forked child a recording of its own, and that step aside for the system calls
// which need a single-threaded process.
#include <pty.h>
#include <sched.h>
#include <unistd.h>

#include "inject/hook.h"
#include "inject/process/session.h"
#include "inject/process/threads.h"
#include "inject/sampler/sample_signal.h"

GPROF_HIDES(fork)
GPROF_HIDES(forkpty)
GPROF_HIDES(daemon)
GPROF_HIDES(unshare)
GPROF_HIDES(setns)

namespace gpuprof {
namespace {

// `call` returns 0 in the child.
template <typename Call>
int Forking(Call call) {
  int result = 0;
  {
    // A pending signal restarts fork, so a large process might otherwise never finish one.
    const SignalBlock block(MaskOf(kSampleSignal));
    result = call();
  }
  if (result == 0) StartInChild();
  return result;
}

template <typename Call>
int WithoutOurThreads(Call call) {
  // With threads of its own, the program is not single-threaded either way.
  Supervisor* supervisor = LiveThreadCount() <= 1 ? TheSupervisor() : nullptr;
  if (supervisor == nullptr) return call();
  {
    const ErrnoGuard errno_guard;
    supervisor->Suspend();
  }
  const int result = call();
  const ErrnoGuard errno_guard;
  supervisor->Resume();
  return result;
}

}  // namespace
}  // namespace gpuprof

GPROF_EXPORT pid_t fork() noexcept { return gpuprof::Forking(Next_fork()); }

GPROF_EXPORT int forkpty(int* master, char* name, const termios* settings,
                         const winsize* size) noexcept {
  return gpuprof::Forking([&] { return Next_forkpty()(master, name, settings, size); });
}

GPROF_EXPORT int daemon(int keep_directory, int keep_streams) noexcept {
  return gpuprof::Forking([&] { return Next_daemon()(keep_directory, keep_streams); });
}

GPROF_EXPORT int unshare(int flags) noexcept {
  const auto call = [&] { return Next_unshare()(flags); };
  constexpr int kNeedsOneThread = CLONE_NEWUSER | CLONE_THREAD | CLONE_SIGHAND | CLONE_VM;
  // Left behind with the old descriptors, a thread of ours would hold the program's pipes open.
  return (flags & (kNeedsOneThread | CLONE_FILES)) != 0 ? gpuprof::WithoutOurThreads(call) : call();
}

GPROF_EXPORT int setns(int descriptor, int type) noexcept {
  return gpuprof::WithoutOurThreads([&] { return Next_setns()(descriptor, type); });
}
