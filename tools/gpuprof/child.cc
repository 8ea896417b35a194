#include "tools/gpuprof/child.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>

#include "collector/format/file.h"
#include "tools/gpuprof/signal_witness.h"

namespace gpuprof {
namespace {

// All but job control, which must stop gpuprof too for the shell to notice.
sigset_t SignalsToCatch() {
  sigset_t signals;
  sigfillset(&signals);
  for (const int signal : {SIGTSTP, SIGTTIN, SIGTTOU, SIGCONT}) sigdelset(&signals, signal);
  return signals;
}

bool ChildHasItAlready(const siginfo_t& signal, pid_t child, SignalWitness& witness) {
  const bool reached_group = witness.AlsoGot(signal.si_signo);
  const bool is_from_child = signal.si_code == SI_USER && signal.si_pid == child;
  return is_from_child || (reached_group && getpgid(child) == getpgrp());
}

int PassOnSignalsUntilEnd(pid_t child, const sigset_t& caught, SignalWitness& witness) {
  int status = 0;
  while (waitpid(child, &status, WNOHANG) == 0) {
    siginfo_t signal;
    if (sigwaitinfo(&caught, &signal) < 0 || signal.si_signo == SIGCHLD) continue;
    if (!ChildHasItAlready(signal, child, witness)) kill(child, signal.si_signo);
  }
  return status;
}

}  // namespace

ChildResult RunChild(const std::vector<std::string>& command) {
  std::vector<char*> words;
  words.reserve(command.size() + 1);
  for (const std::string& word : command) words.push_back(const_cast<char*>(word.c_str()));
  words.push_back(nullptr);

  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) return {.start_error = errno};
  const format::File errors(ends[0]);
  format::File errors_in(ends[1]);

  const sigset_t caught = SignalsToCatch();
  sigset_t mask;
  sigprocmask(SIG_BLOCK, &caught, &mask);
  // If this is inherited as ignored, the child's status is thrown away.
  const auto on_child = std::signal(SIGCHLD, SIG_DFL);
  const pid_t parent = getpid(), child = fork();
  if (child == 0) {
    // SIGKILL cannot be passed on in any other way.
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent) _exit(1);
    std::signal(SIGCHLD, on_child);
    sigprocmask(SIG_SETMASK, &mask, nullptr);
    execvp(words[0], words.data());
    const int error = errno;
    _exit(write(errors_in.Get(), &error, sizeof error) < 0 ? 126 : 127);
  }

  ChildResult result{.start_error = child < 0 ? errno : 0, .pid = child};
  errors_in = format::File();
  if (child > 0) {
    // It starts after the child, so that it has seen no signal that the child has missed.
    SignalWitness witness;
    result.status = PassOnSignalsUntilEnd(child, caught, witness);
    if (int error = 0; read(errors.Get(), &error, sizeof error) > 0) result.start_error = error;
  }
  // What is still pending was meant for the child, and must not change how gpuprof ends.
  for (const timespec now{}; sigtimedwait(&caught, nullptr, &now) > 0;) continue;
  sigprocmask(SIG_SETMASK, &mask, nullptr);
  return result;
}

int EndLike(int status) {
  if (!WIFSIGNALED(status)) return WEXITSTATUS(status);
  const int signal = WTERMSIG(status);
  prctl(PR_SET_DUMPABLE, 0);  // A core of gpuprof would replace the program's.
  std::signal(signal, SIG_DFL);
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  raise(signal);
  return 128 + signal;
}

}  // namespace gpuprof
