// Turns the streams of one trace into lanes, and ties them to the calls that launch and await them.
#pragma once

#include <deque>
#include <map>
#include <queue>

#include "viewer-export/derive/graph/thread_lanes.h"

namespace gpuprof {

// What a kernel of NCCL's posts at its start, or awaits.
struct KernelMeeting {
  enum class Kind : uint8_t { kPost, kLateRank, kAwait, kUnmatched };

  CommonTime start, end;  // They name the kernel. An imported transfer has no correlation id.
  Kind kind;
  Edge edge;
  CommonTime late_until{};

  bool operator<(const KernelMeeting& other) const { return start < other.start; }
};

class StreamLanes {
 public:
  StreamLanes(ProcessGraph& graph, CostFinder& costs, ThreadLanes& threads)
      : graph_(graph), costs_(costs), threads_(threads) {}

  // In the order in which an Observer gets them.
  void AddSynchronisation(const Call& call);
  void Add(const KernelMeeting& meeting) { meetings_.Add(meeting); }
  void Add(const Dependency& dependency);
  // `shared_gpu` is the id of its GPU, if other processes work on that too.
  void Add(const Operation& operation, const Call* launch, bool communicates, Name shared_gpu);

  // At End: the first before the threads are written, the second meanwhile, and then the third.
  void FinishSynchronisations() { TakeSynchronisations(std::nullopt); }
  void AddLaunch(uint64_t operation, Nesting nesting) { launches_.Add({operation, nesting}); }
  void Write();

 private:
  struct Work {
    CommonTime start, end, reported_start, reported_end;
    CostFinder::Question cost;
    const Origin* origin;
    uint64_t bytes;
    uint32_t lane;
    PathKind queueing;
    std::optional<Edge> launch, other_stream, turn;
    CommonTime seen_from;  // Before that, its stream may have had work that was not read.
  };
  struct Stream {
    uint32_t lane;
    CommonTime free = CommonTime::kMin;
    std::optional<format::Direction> copied;  // By its latest operation.
  };
  struct Ended {
    CommonTime end;
    const Label* label;

    bool operator<(const Ended& other) const { return end > other.end; }
  };
  struct Launch {
    uint64_t operation;
    Nesting nesting;

    bool operator<(const Launch& other) const { return operation < other.operation; }
  };
  struct ByCorrelation {
    bool operator()(const Call& a, const Call& b) const { return a.correlation < b.correlation; }
  };

  Stream& StreamOf(const Label& operation);
  std::optional<Edge> PostAt(const Label& operation, CommonTime time);
  bool FollowsCopy(const Operation& operation, const Stream& stream);
  void TakeSynchronisations(std::optional<CorrelationId> before);
  void AwaitAnyWork(const Call& call, bool is_inferred, bool if_seen = false);
  CommonTime TieToLaunch(Work& work, const Call& launch, const Stream& stream);
  CommonTime TieToOtherStream(Work& work, const Operation& operation, CommonTime ready);
  std::vector<KernelMeeting> TakeMeetings(const Work& work);
  void Write(const Work& work, LaneWriter& writer, CommonTime free);

  ProcessGraph& graph_;
  CostFinder& costs_;
  ThreadLanes& threads_;
  Sorter<Call, ByCorrelation> synchronisations_;
  bool has_dependencies_ = false;
  Sorter<CorrelationId> pauses_;  // Waits that end a series of copies.
  Sorter<KernelMeeting> meetings_;
  std::vector<KernelMeeting> due_meetings_;  // Of the kernels that start with the latest.
  Sorter<Launch> launches_;
  Sequence<Work> work_;
  uint64_t count_ = 0;
  std::map<std::pair<DeviceId, StreamId>, Stream> streams_;
  std::priority_queue<Ended> running_;
  Ended latest_to_end_{CommonTime::kMin, nullptr};
  std::deque<RunTime> recent_starts_;
};

}  // namespace gpuprof
