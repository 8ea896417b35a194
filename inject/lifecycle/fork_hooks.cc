// Hooks that give a forked child a recording of its own.
#include <fcntl.h>
#include <pty.h>
#include <unistd.h>

#include "inject/lifecycle/lifecycle.h"
#include "inject/linking/hook.h"
#include "inject/sampler/signal_use.h"

GPROF_INTERPOSES(fork)
GPROF_INTERPOSES(forkpty)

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

}  // namespace
}  // namespace gpuprof

GPROF_EXPORT pid_t fork() noexcept { return gpuprof::Forking(Next_fork()); }

GPROF_EXPORT int forkpty(int* master, char* name, const termios* settings,
                         const winsize* size) noexcept {
  return gpuprof::Forking([&] { return Next_forkpty()(master, name, settings, size); });
}

// libc's daemon would fork and exit without our hooks, and the parent would seem to have crashed.
GPROF_EXPORT int daemon(int keep_directory, int keep_streams) noexcept {
  const pid_t child = fork();
  if (child > 0) _exit(0);
  if (child < 0 || setsid() < 0) return -1;
  if (keep_directory == 0) gpuprof::Syscall(SYS_chdir, "/");
  if (keep_streams != 0) return 0;
  const int null = open("/dev/null", O_RDWR);
  if (null < 0) return -1;
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) dup2(null, stream);
  if (null > STDERR_FILENO) close(null);
  return 0;
}
