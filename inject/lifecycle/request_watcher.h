// The thread that looks in the output folder for `gpuprof start` and `stop`. It does nothing else,
// so a stalled folder delays only those requests.
#pragma once

#include <atomic>
#include <optional>

#include "collector/base/own_thread.h"
#include "collector/base/wakeup.h"
#include "collector/format/capture_request.h"

namespace gpuprof {

class RequestWatcher {
 public:
  // Starts the thread, also after Stop. Waits a moment for its first check, so that a process that
  // starts during a capture records at once.
  void Start();
  // Waits until `deadline` at most for the thread to end.
  void Stop(uint64_t deadline);

 private:
  void Run();
  void CheckForRequest();
  void Obey(const format::CaptureRequest& request, uint64_t age);
  void Want(bool wanted);

  OwnThread thread_;
  Wakeup wakeup_;
  std::atomic<bool> stopping_{false}, has_checked_{false};
  std::optional<format::CaptureRequest> latest_;
  bool is_wanted_ = false;
  uint64_t close_at_ = kNever;  // In SteadyNs, for `start --for`.
};

}  // namespace gpuprof
