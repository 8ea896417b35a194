// The thread that follows the triggers of the process's relatives, and shows them that the process
// is still alive.
#pragma once

#include <atomic>

#include "collector/base/own_thread.h"

namespace gpuprof {

class RelativeWatcher {
 public:
  // Starts the thread if the process has a TriggerBoard, also after Stop.
  void Start();
  // Waits until `deadline` at most for the thread to end.
  void Stop(uint64_t deadline);

 private:
  void Run();

  OwnThread thread_;
  std::atomic<bool> stopping_{false};
};

}  // namespace gpuprof
