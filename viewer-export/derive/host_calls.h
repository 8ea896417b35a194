// What each thread asked of CUDA, in order, with the GPU work that came of it.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <unordered_set>

#include "viewer-export/derive/grouping.h"
#include "viewer-export/base/sorter.h"

namespace gpuprof::advice {

// The operations of one call. The label and the times are those of the first.
struct Work {
  const Label* label = nullptr;  // Null if there were none, or none was reported.
  int64_t start = 0, end = 0;
  int64_t earlier_end = 0;  // When all work that began before it, on the process's GPUs, had ended.
  uint64_t bytes = 0;
  uint32_t count = 0;
  bool touches_host = false;  // One of them copies to or from the host.

  int64_t IdleBefore() const { return std::max<int64_t>(start - earlier_end, 0); }
};

// A call that succeeded, and that starts GPU work, waits, allocates, frees, or records or times an
// event. A copy that is followed at once by a stream synchronisation makes one step with it.
struct Step {
  const Label* call;
  Name site;
  Position begin;
  int64_t end;
  // The part of it in which the GPU had nothing to run but this step's own work. It is 0 for the
  // first call of each name, which pays for initialisation, and before the first GPU work.
  int64_t exposed = 0;
  bool is_blocking_copy = false;
  Work work;

  format::Role Role() const { return call->role; }
  bool NameHas(std::string_view part) const {
    return call->name.View().find(part) != std::string_view::npos;
  }
  // Unlike cudaStreamWaitEvent, which makes only a stream wait.
  bool IsHostWait() const { return Role() == format::Role::kWait && NameHas("Synchronize"); }
  bool IsCopy() const { return Role() == format::Role::kCopy && work.label != nullptr; }
  bool IsUpload() const {
    return IsCopy() && work.label->direction == format::Direction::kHostToDevice;
  }
  bool IsDownload() const {
    return IsCopy() && work.label->direction == format::Direction::kDeviceToHost;
  }
  // Pinning gains nothing for a few numbers, so those do not count.
  bool IsWorthPinning() const;
};

// Gathers the steps of one trace, in bounded memory.
class Steps {
 public:
  explicit Steps(const TraceContext& trace);

  void AddCall(const Call& call);
  // The first after a wait is a step, since MPI may be what needed that.
  void AddMpiCall(const Call& call);
  void AddOperation(const Operation& operation, const Call* launch);  // In order of start.
  void AddUnreportedLaunch(const Call& launch) { Add(launch, {}); }

  // From the start of the first operation to the end of the last.
  int64_t GpuSpan() const { return has_work_ ? last_end_ - first_start_ : 0; }

  // Each thread's steps come in order, and those of different threads roughly so. Call it once.
  void Deliver(const std::function<void(const Step&)>& output);

 private:
  struct Interval {
    int64_t start, end;
    bool operator<(const Interval& other) const { return start < other.start; }
  };
  struct StartOrder {
    bool operator()(const Step& a, const Step& b) const {
      return std::tie(a.begin.time, a.begin) < std::tie(b.begin.time, b.begin);
    }
  };

  // How far the work of all processes on a shared GPU has been taken in.
  struct Shared {
    SharedGpu::Cursor cursor;
    size_t next;
  };

  void Add(const Call& call, const Work& work);
  void AddBusy(int64_t start, int64_t end);
  void AddSharedBefore(int64_t time);
  Step TakeStep();
  int64_t IdleUntil(int64_t time);

  Grouping sites_;
  ProcessGpus gpus_;
  std::map<const SharedGpu*, Shared> shared_;
  std::unordered_set<uint64_t> waited_;  // The threads that have since their latest MPI call.
  Sorter<Step, StartOrder> steps_;
  Sorter<Interval> busy_periods_;
  Interval busy_{};  // The latest period, which may still grow.
  bool has_work_ = false;
  int64_t first_start_ = -kMaxTime, last_end_ = -kMaxTime;  // Of the process's own work.
  int64_t last_step_end_ = -kMaxTime;
  int64_t past_busy_ = 0;  // The length of the periods that IdleUntil has passed.
};

}  // namespace gpuprof::advice
