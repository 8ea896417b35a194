#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <vector>

namespace gpuprof {

// Calls `work(i)` for each i below `count`, on a few threads. The first exception stops the items
// that have not begun, and is rethrown.
void ParallelFor(size_t count, const std::function<void(size_t)>& work);

// Likewise, but only on this thread and on cores that are idle. It may be called within any work.
void ShareWithSpareCores(size_t count, const std::function<void(size_t)>& work);

// Likewise for each index of `after`, which lists the lower ones that must be done first. Without
// an idle core, they are done in order.
void ShareInOrder(std::span<const std::vector<size_t>> after,
                  const std::function<void(size_t)>& work);

// From now on, all work stays on the thread that asks for it.
void KeepToOneThread();

// Calls `fill(slot)` until that returns false, and `use(slot)` for each that it filled, in order.
// If a core is idle, filling runs there, up to `slots` ahead. It throws what either threw.
void FillAhead(size_t slots, const std::function<bool(size_t)>& fill,
               const std::function<void(size_t)>& use);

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
  // As Start, but returns false in place of doing the work at once.
  bool StartBeside(const std::function<void()>& work);

 private:
  struct Running;
  std::unique_ptr<Running> running_;
};

}  // namespace gpuprof
