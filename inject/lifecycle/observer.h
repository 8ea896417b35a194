// The thread that looks at the program's threads from outside, through the sources' `observe`
// hooks. It touches no output file, so it keeps watching while a disk stalls the program.
#pragma once

#include <atomic>

#include "collector/base/own_thread.h"
#include "collector/base/wakeup.h"

namespace gpuprof {

// One thread at a time may call its methods.
class Observer {
 public:
  // Most processes end before the thread is due, and so pay nothing for it.
  void Schedule() { due_ = SteadyNs() + 10 * kMillisecond; }
  // Starts the thread if it is time, also after Stop. Returns the time at which to call again.
  uint64_t StartWhenDue();
  // Waits until `deadline` at most for the thread to end.
  void Stop(uint64_t deadline);

 private:
  void Run();

  OwnThread thread_;
  Wakeup wakeup_;
  std::atomic<bool> stopping_{false};
  uint64_t due_ = kNever;
};

}  // namespace gpuprof
