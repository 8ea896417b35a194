#include "inject/lifecycle/supervisor.h"

#include <sys/stat.h>

#include "collector/base/clock.h"
#include "inject/python/interpreter.h"
#include "inject/sampler/short_processes.h"
#include "inject/session/capture.h"
#include "inject/session/session.h"
#include "inject/session/source_hooks.h"
#include "inject/session/threads.h"

namespace gpuprof {
namespace {

using format::Ending;

constexpr uint64_t kShortestPoll = 10 * kMillisecond;

GPROF_THREAD_LOCAL bool is_supervisor = false;

bool OnlyOurThreadsRemain() {
  // The folder has two links of its own, and lists the ended main thread until the process is gone.
  struct stat tasks;
  if (stat("/proc/self/task", &tasks) != 0) return LiveThreadCount() == 0;
  return static_cast<int>(tasks.st_nlink) - 3 <= OwnThread::Count();
}

}  // namespace

bool Supervisor::Start() {
  if (recorder_ == nullptr) phase_ = Phase::kStopped;
  if (phase_ == Phase::kWaiting) gate.state = Gate::kPaused;
  if (phase_ == Phase::kWaiting && SteadyNs() >= window_.start) Open();
  if (!StartThread(false)) return false;
  WatchForRequests();
  return true;
}

void Supervisor::WatchForRequests() {
  if (phase_ == Phase::kStopped) return;
  if (ThePlan().settings.capture == CaptureMode::kManual) watcher_.Start();
  relative_watcher_.Start();
}

bool Supervisor::StartThread(bool resuming) {
  const int error =
      thread_.Start("gprof-timer", [](void* self) { static_cast<Supervisor*>(self)->Run(); }, this);
  if (error == 0) return true;
  gone_ = true;
  if (phase_.exchange(Phase::kStopped) == Phase::kStopped) return false;
  CloseWindow(Gate::kShut);
  // A dormant utility such as `unshare --pid` can start no threads, and has nothing to lose.
  if (recorder_->Active() || !resuming) {
    recorder_->Abandon({"recording stopped: cannot start a thread: ", ErrorText(error)});
  }
  TellSources(&SourceHooks::stop, Ending::kLimit);
  return false;
}

void Supervisor::Run() {
  is_supervisor = true;

  while (!suspended_) {
    const bool main_had_ended = main_ended_;
    attention_.WaitUntil(RunDueWork(), [&] {
      return suspended_ || activation_asked_ || exit_asked_ != exit_handled_ ||
             main_ended_ != main_had_ended || HasRelayedMessages() ||
             (phase_ != Phase::kStopped && recorder_->Closed());
    });
  }
}

uint64_t Supervisor::RunDueWork() {
  if (activation_asked_.exchange(false)) recorder_->Activate();
  if (exit_asked_ && !exit_handled_) HandleExit();
  if (phase_ != Phase::kStopped && recorder_->Closed()) Stop(Ending::kLimit);
  if (phase_ == Phase::kWaiting && SteadyNs() >= window_.start) Open();
  if (phase_ == Phase::kOpen && SteadyNs() >= window_.end) Stop(Ending::kTimer);
  if (SteadyNs() >= window_.terminate_at) {
    window_.terminate_at = kNever;
    if (!exit_asked_) Syscall(SYS_kill, ProcessId(), SIGTERM);
  }
  PrintRelayedMessages();
  // Exit as libc would have when the last of the program's threads ended.
  if (main_ended_ && OnlyOurThreadsRemain()) std::exit(0);

  uint64_t due = window_.terminate_at;
  if (main_ended_) due = std::min(due, SteadyNs() + kShortestPoll);
  if (phase_ == Phase::kWaiting) due = std::min(due, window_.start);
  if (phase_ == Phase::kOpen) due = std::min(due, window_.end);
  if (phase_ == Phase::kOpen) due = std::min(due, observer_.StartWhenDue());
  if (phase_ == Phase::kOpen && !recorder_->KeepsTrace()) due = std::min(due, WatchDormant());
  return due;
}

uint64_t Supervisor::WatchDormant() {
  const uint64_t cpu_left = kDormantCpu - std::min(CpuInWindow(), kDormantCpu);
  if (cpu_left == 0) recorder_->Activate();
  // Otherwise the waits of a process that uses little CPU would fill their ring.
  if (recorder_->WantsFrame()) recorder_->ActivateTentatively();
  uint64_t due = SteadyNs() + std::max(cpu_left, kShortestPoll);
  if (!recorder_->Active()) TellSources(&SourceHooks::dormant_work, due);
  return due;
}

uint64_t Supervisor::CpuInWindow() const {
  return phase_ == Phase::kOpen ? ProcessCpuNs() - cpu_at_open_ : 0;
}

// A script that hands its work to a pool uses little CPU time, and yet only its trace tells what
// the workers waited for. Launchers such as mpirun have threads too, and are no part of the job.
bool Supervisor::DeservesTrace() const {
  constexpr uint64_t kShortLife = 500 * kMillisecond;
  const bool has_had_threads = FirstThread() != nullptr && FirstThread()->next != nullptr;
  return CpuInWindow() >= kDormantCpu || (phase_ == Phase::kOpen && python::IsKnown() &&
                                          has_had_threads && SteadyNs() - opened_at_ >= kShortLife);
}

uint64_t Supervisor::UntracedCpu() const {
  return recorder_ != nullptr && !recorder_->Active() ? CpuInWindow() : 0;
}

void Supervisor::Open() {
  cpu_at_open_ = ProcessCpuNs();
  opened_at_ = SteadyNs();
  phase_ = Phase::kOpen;
  observer_.Schedule();
  OpenWindow();
}

void Supervisor::Stop(Ending reason) {
  // The timer's wait is short so that a stalled disk cannot put off the SIGTERM.
  const uint64_t timeout = reason == Ending::kExit ? 3 * kSecond : kSecond;
  CloseWindow(reason == Ending::kExit ? Gate::kExiting : Gate::kShut);
  const uint64_t time = MonotonicNs();
  if (DeservesTrace() || activation_asked_) recorder_->Activate();
  if (recorder_->Active() && reason != Ending::kLimit) ExplainIfNeverCaptured();
  TellSources(&SourceHooks::stop, reason);
  recorder_->Finish({reason, time}, timeout);
  phase_ = Phase::kStopped;
}

void Supervisor::HandleExit() {
  if (phase_ != Phase::kStopped) {
    Stop(Ending::kExit);
  } else if (recorder_ != nullptr) {
    recorder_->Finish({Ending::kExit, MonotonicNs()}, 2 * kSecond);
  }
  if (recorder_ != nullptr && recorder_->Active() && !recorder_->Closed()) {
    LogWarning({"the output folder is not responding; the end of the trace stays in its spool"});
  }
  PrintRelayedMessages();
  exit_handled_ = true;
  progress_.Notify();
}

void Supervisor::FinishForExit(uint64_t deadline) {
  if (gone_) return;
  if (recorder_ == nullptr) return;
  if (!recorder_->KeepsTrace()) {
    const uint64_t cpu = CpuInWindow();
    if (DeservesTrace() || TakesOverShortProcesses(cpu)) {
      activation_asked_ = true;
    } else {
      CountShortProcess(cpu);
      // Most shell utilities end here, without waking a thread.
      if (!recorder_->Active()) return;
    }
  }
  exit_asked_ = true;
  if (is_supervisor) return HandleExit();
  attention_.Notify();
  progress_.WaitUntil(deadline, [&] { return exit_handled_.load(); });
}

void Supervisor::StopForGood(MessageParts cause) {
  if (gone_.exchange(true)) return;
  suspended_ = true;
  attention_.Notify();
  if (!thread_.Join(SteadyNs() + 3 * kSecond)) return;
  if (phase_ != Phase::kStopped) {
    Notice(cause);
    Stop(Ending::kLimit);
  }
  Suspend();
  PrintRelayedMessages();
}

pid_t Supervisor::ThreadId() const {
  while (!gone_ && !suspended_ && thread_.Id() == 0) Pause(50'000);
  return thread_.Id();
}

void Supervisor::AskToActivate() {
  activation_asked_ = true;
  attention_.Notify();
}

void Supervisor::NoteMainThreadEnded() {
  main_ended_ = true;
  attention_.Notify();
}

void Supervisor::Suspend() {
  const uint64_t deadline = SteadyNs() + 3 * kSecond;
  suspended_ = true;
  attention_.Notify();
  thread_.Join(deadline);
  watcher_.Stop(deadline);
  relative_watcher_.Stop(deadline);
  observer_.Stop(deadline);
  if (recorder_ != nullptr) recorder_->Suspend(deadline);
}

void Supervisor::Resume() {
  if (gone_) return;
  if (recorder_ != nullptr) recorder_->Resume();
  // A thread that missed Suspend's deadline is still there, and carries on.
  const bool restart = thread_.Join(SteadyNs());
  suspended_ = false;
  if (restart) StartThread(true);
  WatchForRequests();
}

}  // namespace gpuprof
