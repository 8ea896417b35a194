// Hooks on the ways in which a process ends itself without running exit handlers. The spool would
// survive them all; these hooks add what CUPTI still holds, and say how the process ended.
#include <alloca.h>
#include <fcntl.h>
#include <unistd.h>

#include <cstdarg>
#include <cstdlib>

#include "collector/base/own_stack.h"
#include "inject/lifecycle/lifecycle.h"
#include "inject/linking/hook.h"
#include "inject/sampler/sample_signal.h"
#include "inject/sampler/short_processes.h"
#include "inject/sampler/signal_mask.h"
#include "inject/session/capture.h"
#include "inject/session/environment.h"
#include "inject/session/gate.h"
#include "inject/session/session.h"

extern "C" void __assert_fail(const char*, const char*, unsigned, const char*) noexcept;

GPROF_INTERPOSES(__assert_fail)
GPROF_INTERPOSES(sigqueue)
GPROF_INTERPOSES(_exit)
GPROF_INTERPOSES(abort)
GPROF_INTERPOSES(kill)
GPROF_INTERPOSES(killpg)
GPROF_INTERPOSES(raise)
GPROF_INTERPOSES(execve)
GPROF_INTERPOSES(execvpe)
GPROF_INTERPOSES(execv)
GPROF_INTERPOSES(execvp)
GPROF_INTERPOSES(fexecve)

namespace gpuprof {
namespace {

bool IsFatal(int signal) {
  constexpr SignalMask kHarmless = MaskOf(SIGCHLD) | MaskOf(SIGCONT) | MaskOf(SIGURG) |
                                   MaskOf(SIGWINCH) | MaskOf(SIGSTOP) | MaskOf(SIGTSTP) |
                                   MaskOf(SIGTTIN) | MaskOf(SIGTTOU);
  if (signal < 1 || signal > 64 || (MaskOf(signal) & kHarmless) != 0) return false;
  const ErrnoGuard errno_guard;
  struct sigaction action;
  return sigaction(signal, nullptr, &action) == 0 && action.sa_handler == SIG_DFL;
}

// `target` is as for kill.
void BeforeSignal(pid_t target, int signal) {
  if (gate.pid == 0 || Refusals::Enforced().Fatal() != nullptr) return;
  const bool reaches_us = target == gate.pid || target == 0 || target == -getpgrp();
  if (!reaches_us || !IsFatal(signal)) return;
  // A program that blocks the signal may mean to wait for it.
  if ((ChangeSignalMask(SIG_BLOCK, 0) & MaskOf(signal)) != 0) return FlushBeforeDeath(false);
  PrepareToDie();
}

bool IsExecutable(const char* path) { return Syscall(SYS_faccessat, AT_FDCWD, path, X_OK) == 0; }

bool IsExecutableOnPath(const char* file) {
  std::string_view folders = GetVariable("PATH");
  if (folders.empty() || strchr(file, '/') != nullptr) return folders.empty() || IsExecutable(file);
  for (;;) {
    const std::string_view folder = folders.substr(0, folders.find(':'));
    Message path = Join({folder.empty() ? "." : folder, "/", file});
    path.bytes[path.size] = '\0';
    if (IsExecutable(path.bytes)) return true;
    if (folder.size() == folders.size()) return false;
    folders.remove_prefix(folder.size() + 1);
  }
}

// Whether the kernel will most likely refuse this file, although it may be executed.
bool HasNoLoader(const char* path) {
  const long file = Syscall(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file < 0) return false;
  char start[256] = {};
  Syscall(SYS_read, file, start, sizeof start - 1);
  Syscall(SYS_close, file);
  if (!std::string_view(start).starts_with("#!"))
    return !std::string_view(start).starts_with("\177ELF");
  char* interpreter = start + 2 + strspn(start + 2, " \t");
  interpreter[strcspn(interpreter, " \t\n")] = '\0';
  return !IsExecutable(interpreter);
}

// Calls `call` with the environment, and what a preloaded image must know of our seccomp filter.
template <typename Call>
int WithFilterVariable(char* const variables[], Call call) {
  const char* entry = FilterVariableForExec();
  size_t count = 0;
  bool preloads = false;
  for (; entry != nullptr && variables != nullptr && variables[count] != nullptr; ++count) {
    preloads = preloads || std::string_view(variables[count]).starts_with("LD_PRELOAD=");
  }
  if (!preloads) return call(variables);
  auto** extended = static_cast<char**>(alloca((count + 2) * sizeof(char*)));
  extended[0] = const_cast<char*>(entry);
  std::copy_n(variables, count + 1, extended + 1);
  return call(extended);
}

// Runs `call`, an exec of `name`. The spool stays only if the exec is likely to fail.
template <typename Call>
int Executing(const char* name, bool (*may_succeed)(const char*), char* const variables[],
              Call call) {
  Recorder* recorder = SessionIsOurs() ? TheRecorder() : nullptr;
  bool is_sealed = false;
  // The last flush loses unfinished GPU work, so skip it for an exec that must fail: Python tries
  // each folder of PATH in turn.
  if (recorder != nullptr && recorder->Active()) {
    OnOwnStack([&] {
      if (name != nullptr && !may_succeed(name)) return;
      PrepareToDie();
      is_sealed = (name == nullptr || !HasNoLoader(name)) && SealForExec();
    });
  }
  if (recorder != nullptr) recorder->SetExecuting(true);
  const Supervisor* supervisor = TheSupervisor();
  const uint64_t untraced = supervisor != nullptr ? supervisor->UntracedCpu() : 0;
  CountShortProcess(untraced);
  const RevealedSignalMask mask;
  const RevealedSignalAction action;
  const int result = WithFilterVariable(variables, call);
  UncountShortProcess(untraced);
  if (recorder != nullptr) recorder->SetExecuting(false);
  if (is_sealed) UnsealAfterFailedExec();
  return result;
}

// Calls `execute` with the arguments of execl and its kin as an array, and what follows them.
template <typename Execute>
int WithArgumentArray(const char* first, va_list rest, Execute execute) {
  va_list counting;
  va_copy(counting, rest);
  size_t count = 1;
  for (const char* word = first; word != nullptr; word = va_arg(counting, const char*)) ++count;
  va_end(counting);
  auto** arguments = static_cast<char**>(alloca(count * sizeof(char*)));
  arguments[0] = const_cast<char*>(first);
  for (size_t i = 1; i < count; ++i) arguments[i] = va_arg(rest, char*);
  return execute(arguments, rest);
}

}  // namespace

}  // namespace gpuprof

using gpuprof::Executing;
using gpuprof::IsExecutable;
using gpuprof::IsExecutableOnPath;
using gpuprof::WithArgumentArray;

GPROF_EXPORT void _exit(int status) {
  gpuprof::FinishBeforeExit();
  Next__exit()(status);
  __builtin_unreachable();
}

GPROF_EXPORT void _Exit(int status) noexcept { _exit(status); }

GPROF_EXPORT void abort() noexcept {
  gpuprof::PrepareToDie();
  Next_abort()();
  __builtin_unreachable();
}

GPROF_EXPORT void __assert_fail(const char* condition, const char* file, unsigned line,
                                const char* function) noexcept {
  gpuprof::PrepareToDie();
  Next___assert_fail()(condition, file, line, function);
  __builtin_unreachable();
}

GPROF_EXPORT int sigqueue(pid_t target, int signal, const sigval value) noexcept {
  if (target > 0) gpuprof::BeforeSignal(target, signal);
  return Next_sigqueue()(target, signal, value);
}

GPROF_EXPORT int kill(pid_t target, int signal) noexcept {
  gpuprof::BeforeSignal(target, signal);
  return Next_kill()(target, signal);
}

GPROF_EXPORT int killpg(pid_t group, int signal) noexcept {
  if (group >= 0) gpuprof::BeforeSignal(-group, signal);
  return Next_killpg()(group, signal);
}

GPROF_EXPORT int raise(int signal) noexcept {
  gpuprof::BeforeSignal(0, signal);
  return Next_raise()(signal);
}

GPROF_EXPORT int execve(const char* path, char* const arguments[],
                        char* const variables[]) noexcept {
  return Executing(path, IsExecutable, variables,
                   [&](char* const* given) { return Next_execve()(path, arguments, given); });
}

GPROF_EXPORT int execv(const char* path, char* const arguments[]) noexcept {
  return Executing(path, IsExecutable, environ, [&](char* const* given) {
    return given == environ ? Next_execv()(path, arguments) : Next_execve()(path, arguments, given);
  });
}

GPROF_EXPORT int execvpe(const char* file, char* const arguments[],
                         char* const variables[]) noexcept {
  return Executing(file, IsExecutableOnPath, variables,
                   [&](char* const* given) { return Next_execvpe()(file, arguments, given); });
}

GPROF_EXPORT int execvp(const char* file, char* const arguments[]) noexcept {
  return Executing(file, IsExecutableOnPath, environ, [&](char* const* given) {
    return given == environ ? Next_execvp()(file, arguments)
                            : Next_execvpe()(file, arguments, given);
  });
}

GPROF_EXPORT int fexecve(int descriptor, char* const arguments[],
                         char* const variables[]) noexcept {
  return Executing(nullptr, nullptr, variables, [&](char* const* given) {
    return Next_fexecve()(descriptor, arguments, given);
  });
}

GPROF_EXPORT int execl(const char* path, const char* first, ...) noexcept {
  va_list rest;
  va_start(rest, first);
  const int result =
      WithArgumentArray(first, rest, [&](char** words, va_list) { return execv(path, words); });
  va_end(rest);
  return result;
}

GPROF_EXPORT int execlp(const char* file, const char* first, ...) noexcept {
  va_list rest;
  va_start(rest, first);
  const int result =
      WithArgumentArray(first, rest, [&](char** words, va_list) { return execvp(file, words); });
  va_end(rest);
  return result;
}

GPROF_EXPORT int execle(const char* path, const char* first, ...) noexcept {
  va_list rest;
  va_start(rest, first);
  const int result = WithArgumentArray(first, rest, [&](char** words, va_list after) {
    return execve(path, words, va_arg(after, char**));
  });
  va_end(rest);
  return result;
}
