// The thread that opens and closes the recording window. It uses no signal and does no file work,
// so it keeps its deadlines whatever the program or the writer is blocked in.
#pragma once

#include <atomic>

#include "collector/base/own_thread.h"
#include "collector/writer/recorder.h"
#include "inject/lifecycle/observer.h"
#include "inject/lifecycle/relative_watcher.h"
#include "inject/lifecycle/request_watcher.h"
#include "inject/session/plan.h"

namespace gpuprof {

class Supervisor {
 public:
  // `recorder` is null in a process that only awaits its SIGTERM.
  Supervisor(RecordingWindow window, Recorder* recorder, Wakeup& attention)
      : window_(window), recorder_(recorder), attention_(attention) {}

  // Opens the window before returning, if it is due. Returns false if the thread cannot start.
  bool Start();

  // Asks the thread to end the trace, and waits until `deadline` at most. Async-signal-safe.
  void FinishForExit(uint64_t deadline);

  // Ends the trace and all our threads, in a process that goes on.
  void StopForGood(MessageParts cause);

  // The CPU time that the process has used in the window, if it has no trace. Async-signal-safe.
  uint64_t UntracedCpu() const;

  // Asks the thread to activate the recorder, for a caller that cannot start a thread.
  // Async-signal-safe.
  void AskToActivate();

  // The main thread has left by pthread_exit, so our threads could keep the process alive.
  void NoteMainThreadEnded();

  // Ends our threads, for system calls that need a single-threaded process, and restarts them.
  void Suspend();
  void Resume();

  pid_t ThreadId() const;  // 0 if the thread could not be started.

 private:
  enum class Phase : uint8_t { kWaiting, kOpen, kStopped };

  bool StartThread(bool resuming);
  void Run();
  uint64_t RunDueWork();  // Returns the time at which more work is due.
  void Open();
  void Stop(format::Ending reason);
  void HandleExit();
  void WatchForRequests();
  uint64_t WatchDormant();  // Returns the time at which to look again.
  uint64_t CpuInWindow() const;
  bool DeservesTrace() const;  // Even without a traced event.

  RecordingWindow window_;
  Recorder* const recorder_;
  Wakeup& attention_;
  OwnThread thread_;
  RequestWatcher watcher_;
  RelativeWatcher relative_watcher_;
  Observer observer_;
  Wakeup progress_;
  std::atomic<Phase> phase_{Phase::kWaiting};
  uint64_t cpu_at_open_ = 0, opened_at_ = 0;
  std::atomic<bool> activation_asked_{false}, exit_asked_{false}, exit_handled_{false};
  std::atomic<bool> main_ended_{false}, suspended_{false}, gone_{false};
};

}  // namespace gpuprof
