#pragma once

#include <chrono>

namespace gpuprof {

// Keeps this process out of the way of a job that runs on the same CPUs. Each step holds for the
// calling thread, and for those that it starts later.
class Courtesy {
 public:
  // Lowers the priority so far that a job which keeps all CPUs busy still leaves a tenth of one.
  Courtesy();

  // From now on a thread of the job that wakes gets the CPU at once. That would starve us beside a
  // busy job, so it is done only if the CPUs have had time to spare since the constructor. If
  // they had little, the rest of the work is done on this thread alone, in short bursts.
  void UseOnlySpareTime() const;

 private:
  std::chrono::steady_clock::time_point since_ = std::chrono::steady_clock::now();
  double idle_seconds_;
};

}  // namespace gpuprof
