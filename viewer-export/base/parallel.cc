#include "viewer-export/base/parallel.h"

#include <sched.h>
#include <sys/resource.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <future>
#include <optional>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

namespace gpuprof {
namespace {

// Each thread has its own buffers and open files, so this bounds memory and descriptors.
constexpr size_t kMaxThreads = 8;

std::atomic<bool> has_one_thread = false;

size_t UsableCores() {
  if (has_one_thread) return 1;
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof cores, &cores) != 0) return kMaxThreads;
  return std::min<size_t>(CPU_COUNT(&cores), kMaxThreads);
}

// Each takes 72 MB of address space for its stack and its heap, and `ulimit -v` counts that.
bool HasRoomForThreads() {
  constexpr rlim_t kAmple = 1 << 30;
  rlimit limit{};
  return getrlimit(RLIMIT_AS, &limit) != 0 || limit.rlim_cur >= kAmple;
}

std::atomic<size_t> busy_threads = 1;

class BusyThread {
 public:
  BusyThread() { ++busy_threads; }
  BusyThread(const BusyThread&) = delete;
  ~BusyThread() { --busy_threads; }
};

// While a thread only waits, its core is free for the others' side tasks.
class IdleThread {
 public:
  IdleThread() { --busy_threads; }
  IdleThread(const IdleThread&) = delete;
  ~IdleThread() { ++busy_threads; }
};

// Hands out the items of ShareInOrder.
class Schedule {
 public:
  explicit Schedule(std::span<const std::vector<size_t>> after) : after_(after) {}

  // Waits for an item that may begin. There is none after a failure.
  std::optional<size_t> Take() {
    const auto is_done = [&](size_t item) { return stages_[item] == kDone; };
    std::unique_lock lock(mutex_);
    while (!has_failed_ && std::ranges::count(stages_, kWaiting) != 0) {
      for (size_t i = 0; i < after_.size(); ++i) {
        if (stages_[i] != kWaiting || !std::ranges::all_of(after_[i], is_done)) continue;
        stages_[i] = kBegun;
        return i;
      }
      const IdleThread idle;
      changed_.wait(lock);
    }
    return std::nullopt;
  }

  void End(size_t item, bool has_failed) {
    const std::lock_guard lock(mutex_);
    stages_[item] = kDone;
    has_failed_ |= has_failed;
    changed_.notify_all();
  }

 private:
  enum Stage : uint8_t { kWaiting, kBegun, kDone };

  std::span<const std::vector<size_t>> after_;
  std::vector<Stage> stages_ = std::vector(after_.size(), kWaiting);
  bool has_failed_ = false;
  std::mutex mutex_;
  std::condition_variable changed_;
};

}  // namespace

void ParallelFor(size_t count, const std::function<void(size_t)>& work) {
  std::atomic<size_t> next = 0;
  std::atomic<bool> failed = false;
  std::exception_ptr failure;
  const auto take_items = [&] {
    try {
      for (size_t i = next++; i < count && !failed; i = next++) work(i);
    } catch (...) {
      if (!failed.exchange(true)) failure = std::current_exception();
    }
  };
  std::vector<std::jthread> threads;
  for (size_t i = 1; i < std::min(count, UsableCores()); ++i) {
    try {
      threads.emplace_back([&] {
        const BusyThread busy;
        take_items();
      });
    } catch (const std::system_error&) {
      break;  // Fewer threads do the same work.
    }
  }
  take_items();
  const IdleThread idle;
  threads.clear();
  if (failure) std::rethrow_exception(failure);
}

void ShareWithSpareCores(size_t count, const std::function<void(size_t)>& work) {
  std::atomic<size_t> next = 0;
  const auto take_items = [&] {
    for (size_t i = next++; i < count; i = next++) work(i);
  };
  std::array<SideTask, kMaxThreads - 1> helpers;
  for (size_t i = 0; i + 1 < count && i < helpers.size() && helpers[i].StartBeside(take_items);)
    ++i;
  take_items();
  for (SideTask& helper : helpers) helper.Wait();
}

void ShareInOrder(std::span<const std::vector<size_t>> after,
                  const std::function<void(size_t)>& work) {
  Schedule schedule(after);
  ShareWithSpareCores(after.size(), [&](size_t /*turn*/) {
    const std::optional<size_t> item = schedule.Take();
    if (!item) return;
    try {
      work(*item);
    } catch (...) {
      schedule.End(*item, /*has_failed=*/true);
      throw;
    }
    schedule.End(*item, /*has_failed=*/false);
  });
}

void KeepToOneThread() { has_one_thread = true; }

struct SideTask::Running {
  std::future<void> done;
};

SideTask::SideTask() = default;

SideTask::~SideTask() {
  if (running_) running_->done.wait();
}

bool SideTask::HasSpareCore() { return busy_threads < UsableCores() && HasRoomForThreads(); }

void SideTask::Start(const std::function<void()>& work) {
  if (!StartBeside(work)) work();
}

bool SideTask::StartBeside(const std::function<void()>& work) {
  Wait();
  if (!HasSpareCore()) return false;
  std::packaged_task<void()> aside([own = work, busy = std::make_shared<BusyThread>()]() mutable {
    const auto until_done = std::move(busy);
    std::exchange(own, nullptr)();
  });
  auto running = std::make_unique<Running>(Running{aside.get_future()});
  try {
    // A thread that waited to be joined would keep its stack, and there may be one for each Sorter.
    std::thread(std::move(aside)).detach();
    running_ = std::move(running);
  } catch (const std::system_error&) {
    return false;
  }
  return true;
}

void SideTask::Wait() {
  if (const auto running = std::move(running_)) {
    const IdleThread idle;
    running->done.get();
  }
}

std::unique_ptr<Conveyor> Conveyor::Start(size_t slots, std::function<void(size_t)> use) {
  std::unique_ptr<Conveyor> conveyor(new Conveyor(slots, std::move(use)));
  if (!conveyor->using_.StartBeside([own = conveyor.get()] { own->UseAll(); })) return nullptr;
  return conveyor;
}

Conveyor::~Conveyor() {
  const std::lock_guard lock(mutex_);
  has_ended_ = true;
  changed_.notify_one();
}

void Conveyor::UseAll() try {
  for (std::unique_lock lock(mutex_); !has_ended_;) {
    if (used_ == filled_) {
      const IdleThread idle;
      changed_.wait(lock);
      continue;
    }
    lock.unlock();
    use_(used_ % slots_);
    lock.lock();
    ++used_;
    changed_.notify_one();
  }
} catch (...) {
  const std::lock_guard lock(mutex_);
  failure_ = std::current_exception();
  changed_.notify_one();
}

void Conveyor::AwaitFewer(size_t waiting) {
  std::unique_lock lock(mutex_);
  while (!failure_ && filled_ - used_ >= waiting) {
    const IdleThread idle;
    changed_.wait(lock);
  }
  if (failure_) std::rethrow_exception(failure_);
}

size_t Conveyor::Pass() {
  {
    const std::lock_guard lock(mutex_);
    ++filled_;
    changed_.notify_one();
  }
  AwaitFewer(slots_);
  return filled_ % slots_;
}

void Conveyor::AwaitAll() { AwaitFewer(1); }

void FillAhead(size_t slots, const std::function<bool(size_t)>& fill,
               const std::function<void(size_t)>& use) {
  const std::unique_ptr<Conveyor> conveyor = Conveyor::Start(slots, use);
  if (!conveyor) {
    while (fill(0)) use(0);
    return;
  }
  for (size_t slot = 0; fill(slot);) slot = conveyor->Pass();
  conveyor->AwaitAll();
}

}  // namespace gpuprof
