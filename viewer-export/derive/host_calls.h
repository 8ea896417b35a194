// What each thread asked of CUDA, in order, with the GPU work that came of it.
//
// The calls are sorted by their starts, and each is held until its end has come. Two readings of
// the GPU's idle time, at its start and its end, then tell how much of that the call exposed.
#pragma once

#include <cstdint>
#include <functional>
#include <unordered_set>

#include "viewer-export/base/sorter.h"
#include "viewer-export/derive/gpu_gaps.h"
#include "viewer-export/derive/range_work.h"
#include "viewer-export/model/cuda_calls.h"

namespace gpuprof {

// The operations of one call. The label and the times are those of the first.
struct CallWork {
  const Label* label = nullptr;  // Null if there were none, or none was reported.
  RunTime start{}, end{};
  RunTime earlier_end{};  // When all work that began before it, on the process's GPUs, had ended.
  uint64_t bytes = 0;
  uint32_t count = 0;
  bool touches_host = false;  // One of them copies to or from the host.

  int64_t IdleBefore() const { return std::max<int64_t>(start - earlier_end, 0); }
};

// A call that succeeded, and that starts GPU work, waits, allocates, frees, or records or times an
// event. A copy that is followed at once by a stream synchronisation counts as one call with it.
struct HostCall {
  const Label* label;
  Name site;
  Position begin;
  RunTime end;
  // The part of it in which the GPU had nothing to run but this call's own work. It is 0 for the
  // first call of each name, which pays for initialisation, and before the first GPU work.
  int64_t exposed = 0;
  bool is_blocking_copy = false;
  CallWork work;

  format::Role Role() const { return label->role; }
  bool IsHostWait() const { return cuda::BlocksHost(*label); }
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

class HostCalls final : public TraceFact {
 public:
  explicit HostCalls(Facts& facts);

  // These two are valid at End. Each thread's calls come in order, and those of different threads
  // roughly so.
  void ForEach(const std::function<void(const HostCall&)>& visit) const;
  // From the start of the first operation to the end of the last.
  uint64_t GpuSpan() const { return own_work_.Span(); }

  void Begin(const TraceContext& /*context*/) override { gaps_.Demand(); }
  void OnCall(const Call& call) override;
  void OnCommunication(const Communication& communication) override;
  void OnOperation(const Operation& operation, const Call* launch) override;
  void OnUnreportedLaunch(const Call& launch) override { Add(launch, {}); }
  void End() override { calls_.Sort(); }
  void ForgetTrace() override;

 private:
  struct StartOrder {
    bool operator()(const HostCall& a, const HostCall& b) const {
      return std::tie(a.begin.time, a.begin) < std::tie(b.begin.time, b.begin);
    }
  };
  using Calls = Sorter<HostCall, StartOrder>;

  void Add(const Call& made, const CallWork& work);
  static HostCall Take(Calls::Reader& reader);

  Sites& sites_;
  GpuGaps& gaps_;
  std::unordered_set<ThreadSerial> waited_;  // Threads that waited since their latest MPI call.
  Calls calls_;
  GpuWork own_work_;
};

}  // namespace gpuprof
