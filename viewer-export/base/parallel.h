#pragma once

#include <cstddef>
#include <functional>
#include <memory>

namespace gpuprof {

// Calls `work(i)` for each i below `count`, on a few threads. The first exception stops the items
// that have not begun, and is rethrown.
void ParallelFor(size_t count, const std::function<void(size_t)>& work);

// From now on, all work stays on the thread that asks for it.
void KeepToOneThread();

// Work that runs beside its owner if a core is idle, and otherwise at once. Destruction waits for
// it.
class SideTask {
 public:
  SideTask();
  ~SideTask();

  static bool HasSpareCore();

  // Both wait for the previous work, and throw what that threw.
  void Start(const std::function<void()>& work);
  void Wait();

 private:
  struct Running;
  std::unique_ptr<Running> running_;
};

}  // namespace gpuprof
