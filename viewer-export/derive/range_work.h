// The GPU work of ranges. An operation belongs to every range that was open on its thread when its
// launch began. One of an autograd thread also belongs to those of the thread that waited for it.
// A concurrent range has only the work of its own task.
//
// The launches of a trace are sorted along each thread once. Each reader sorts the edges of its own
// ranges in the same way, and one sweep over both finds the work inside each range.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "viewer-export/base/sorter.h"
#include "viewer-export/derive/autograd_threads.h"
#include "viewer-export/derive/facts.h"
#include "viewer-export/derive/open_ranges.h"

namespace gpuprof {

// Some operations, taken together.
struct GpuWork {
  uint64_t time = 0;  // Their durations.
  RunTime start = RunTime::kMax, end = RunTime::kMin;

  void Add(const GpuWork& other) {
    time += other.time;
    start = std::min(start, other.start);
    end = std::max(end, other.end);
  }
  uint64_t Span() const { return start < end ? end - start : 0; }
};

struct StreamWork : GpuWork {
  uint32_t stream;  // An index into LaunchedWork::Streams.
};

// The same, with each stream's apart.
struct GpuWorkByStream {
  std::vector<StreamWork> streams;  // Ascending.

  void Add(const StreamWork& work);
  void Add(const GpuWorkByStream& other) {
    for (const StreamWork& work : other.streams) Add(work);
  }
};

// The ranges that a graph's node was captured in: NVTX's, and then the record_function blocks.
std::vector<const Label*> RangesAround(const Origin& origin);

class LaunchedWork final : public TraceFact {
 public:
  using Stream = std::pair<DeviceId, StreamId>;
  struct Launch {
    Position position;
    StreamWork work;
    bool is_kernel;

    bool operator<(const Launch& other) const { return position < other.position; }
  };

  explicit LaunchedWork(Facts& /*facts*/) {}

  // Keeps this trace's launches, if it is called before the first operation. They can be read at
  // End.
  void Demand() { trace_.is_demanded = true; }
  Sorter<Launch>::Reader Read() const { return trace_.launches.Read(); }
  // Whether a range can have any, be it only from an autograd thread.
  bool MayBeIn(const Range& range) const {
    if (range.may_hold_calls) return true;
    const Label* label = range.annotation.label;
    const bool is_operator = label == nullptr || label->scope == format::Scope::kOperator;
    return !is_operator && context_->trace.survey.may_have_gpu_work &&
           range.last.time - range.first.time >= AutogradThreads::kShortestWait;
  }
  // In the order of their first operations.
  const std::vector<Stream>& Streams() const { return trace_.streams; }

  void Begin(const TraceContext& context) override { context_ = &context; }
  void OnRange(const Range& range) override { trace_.autograd.AddRange(range, false); }
  void OnOperator(const TorchOperator& op) override {
    trace_.autograd.AddRange(op.range, !op.self_as_range);
  }
  void OnOperation(const Operation& operation, const Call* launch) override;
  void End() override;
  void ForgetTrace() override { trace_ = {}; }

 private:
  struct TraceState {
    bool is_demanded = false, has_tasks = false;
    std::vector<Stream> streams;
    std::map<Stream, uint32_t> stream_indexes;
    std::optional<Launch> latest;  // Gathers the operations of a graph.
    Sorter<Launch> launches;
    Sorter<Launch> in_tasks;  // Those of tasks once more, where their concurrent ranges find them.
    AutogradThreads autograd;
  };

  void LendAutogradWork();

  const TraceContext* context_ = nullptr;
  TraceState trace_;
};

// `Tag` is what the reader knows a range by. `Work` is GpuWork or GpuWorkByStream.
template <typename Tag, typename Work = GpuWork>
class RangeWork {
 public:
  explicit RangeWork(Facts& facts) : launched_(facts.Get<LaunchedWork>()) {}

  // For ranges that are added only after the operations have come.
  void ExpectRanges() { launched_.Demand(); }
  bool MayBeIn(const Range& range) const { return launched_.MayBeIn(range); }

  const std::vector<LaunchedWork::Stream>& Streams() const { return launched_.Streams(); }

  void Add(const Range& range, const Tag& tag) {
    if (!launched_.MayBeIn(range) || range.last < range.first) return;
    launched_.Demand();
    ++count_;
    edges_.Add({range.first, count_, false});
    edges_.Add({range.last, count_, true, tag});
  }

  // At End. Calls `visit(tag, work)` for the ranges, each after those inside it. It may leave out
  // those without work.
  template <typename Visit>
  void Finish(Visit visit) {
    if (std::exchange(count_, 0) == 0) return;
    auto launches = launched_.Read();
    if (launches.Front() == nullptr) return edges_.Clear();
    OpenRanges<Work> open;
    edges_.Drain([&](const Edge& edge) {
      for (; launches.Front() != nullptr && launches.Front()->position < edge.position;
           launches.Pop()) {
        open.Add(launches.Front()->work);
      }
      edge.is_end ? visit(edge.tag, open.Close(edge.range)) : open.Open(edge.range);
    });
  }

 private:
  struct Edge {
    Position position;
    uint64_t range;
    bool is_end;
    Tag tag;

    bool operator<(const Edge& other) const { return position < other.position; }
  };

  LaunchedWork& launched_;
  Sorter<Edge> edges_;
  uint64_t count_ = 0;
};

}  // namespace gpuprof
