// Lays the events of one trace out on tracks, in order of time, for any timeline format.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <queue>
#include <vector>

#include "viewer-export/base/sorter.h"
#include "viewer-export/derive/range_work.h"
#include "viewer-export/export/timeline/counters.h"
#include "viewer-export/export/timeline/tracks.h"
#include "viewer-export/join/observer.h"

namespace gpuprof {

struct Slice {
  // Where slices have the same extent, this is their order from the outside in.
  enum class Kind : uint8_t {
    kTransfer,   // Not drawn: it belongs to the range or call with the same `order`.
    kFlowStart,  // Not drawn: it belongs to the call with its thread and correlation id.
    kRange,
    kStartedRange,
    kOperator,
    kAsyncOperator,
    kCall,
    kPolls,
    kMark,
    kMemoryChange,
    kProjectedRange,  // A range, over the work that it launched on one stream.
    kOperation
  };

  struct CallDetail {
    const Label* label;
    CorrelationId correlation;
    StackId stack;
    uint32_t result;
    uint64_t polls, time_in_polls;
  };
  struct TransferDetail {  // A Transfer, in less room.
    const Label* label;
    uint64_t number, bytes;
    Rank peer;
    uint32_t tag;
    bool has_number, has_peer, has_tag, starts;
  };
  struct TorchDetail {  // Of an operator, or of a change of memory.
    const Label* label;
    uint64_t bytes, address;
    StackId stack;
    bool is_free;
  };
  struct OperationDetail {
    const Label* label;
    CorrelationId correlation;
    uint64_t bytes;
    GraphNodeId graph_node;
    uint32_t copies;
    format::Kind kind;
    bool has_flow;
  };

  RunTime start, end;
  uint64_t order;  // As added. Also the id of a flow, which its start and its operation share.
  uint32_t owner;  // The number of its thread, or on a GPU its stream's index in the timeline.
  Kind kind;
  bool open;
  union {  // By `kind`.
    Annotation annotation;
    CallDetail call;
    TransferDetail transfer;
    TorchDetail torch;
    OperationDetail gpu;
  };

  Operation AsOperation() const {
    return {gpu.label, gpu.correlation, start,      end,
            gpu.bytes, gpu.graph_node,  gpu.copies, gpu.kind};
  }
  Transfer AsTransfer() const;
  bool IsOnGpu() const { return kind >= Kind::kProjectedRange; }
  bool IsInstant() const { return kind == Kind::kMark || kind == Kind::kMemoryChange; }
  bool IsTorch() const {
    return kind == Kind::kOperator || kind == Kind::kAsyncOperator || kind == Kind::kMemoryChange;
  }
  bool operator<(const Slice& other) const;
};

struct PlacedSlice {
  const Slice& slice;
  Track track;
  std::span<const Transfer> transfers;
  std::span<const uint64_t> launched;  // The flow ids of a call's operations.
};

// Sorting puts each slice before those inside it, which viewers need where their starts are equal.
class Timeline {
 public:
  using Projection = RangeWork<Annotation, GpuWorkByStream>;

  // Tells `order` of every thread and stream that is added.
  // It is made at Begin, and finished at End. `projection` finds where the work of ranges ran.
  Timeline(TrackOrder& order, Projection& projection, LaunchQueue& queue)
      : order_(order), projection_(projection), counters_(queue) {}

  void Add(const Range& range);
  void Add(const TorchOperator& op);
  void Add(const MemoryChange& change);
  void Add(const Allocation& block) { counters_.Add(block); }
  void Add(const Mark& mark);
  void Add(const Call& call);
  void Add(const Communication& communication);
  void Add(const Polls& polls);
  // After all ranges and calls. Gets a flow from its launch, if that has been added.
  void Add(const Operation& operation, const Call* launch);

  // Places every slice, in order of time, and then plots the counters.
  using Placer = std::function<void(const PlacedSlice&)>;
  void Finish(const Placer& place, const TimelineCounters::Plot& plot);

 private:
  class Lanes {
   public:
    // The first lane in which the slice nests, or in which it overlaps nothing.
    uint32_t Nest(RunTime start, RunTime end);
    uint32_t KeepApart(RunTime start, RunTime end);

   private:
    template <typename T>
    using MinHeap = std::priority_queue<T, std::vector<T>, std::greater<>>;

    std::vector<std::vector<RunTime>> open_ends_;
    MinHeap<std::pair<RunTime, uint32_t>> busy_;
    MinHeap<uint32_t> free_;
  };

  using Stream = LaunchedWork::Stream;

  void AddToThread(const Slice& slice);
  uint32_t IndexOf(Stream stream);
  void AddTransfer(Slice owner, const Transfer& transfer);
  Track Place(const Slice& slice);

  TrackOrder& order_;
  Projection& projection_;
  std::optional<uint32_t> last_thread_;
  std::map<Stream, uint32_t> stream_indexes_;
  std::vector<Stream> streams_;
  Sorter<Slice> slices_;
  TimelineCounters counters_;
  uint64_t count_ = 0;
  RunTime first_call_ = RunTime::kMax, last_call_ = RunTime::kMin;
  std::map<Track, Lanes> lanes_;
};

}  // namespace gpuprof
