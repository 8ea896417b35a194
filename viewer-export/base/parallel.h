#pragma once

#include <condition_variable>
#include <cstddef>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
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

// Its owner fills numbered slots in turn, from 0, and an idle core uses them in that order.
// Destruction waits for the slot that is in use, and drops the rest.
class Conveyor {
 public:
  // Null if no core is idle.
  static std::unique_ptr<Conveyor> Start(size_t slots, std::function<void(size_t)> use);
  Conveyor(const Conveyor&) = delete;
  ~Conveyor();

  // Both throw what `use` threw. Pass hands over a slot, and returns the next once that is free.
  size_t Pass();
  void AwaitAll();

 private:
  Conveyor(size_t slots, std::function<void(size_t)> use) : slots_(slots), use_(std::move(use)) {}
  void UseAll();
  void AwaitFewer(size_t waiting);

  const size_t slots_;
  const std::function<void(size_t)> use_;
  std::mutex mutex_;
  std::condition_variable changed_;
  size_t filled_ = 0, used_ = 0;
  bool has_ended_ = false;
  std::exception_ptr failure_;
  SideTask using_;
};

// Calls `fill(slot)` until that returns false, and `use(slot)` for each that it filled, in order,
// through a Conveyor if it can. It throws what either threw.
void FillAhead(size_t slots, const std::function<bool(size_t)>& fill,
               const std::function<void(size_t)>& use);

}  // namespace gpuprof
