// One process's part of the dependency graph, while it is being built.
#pragma once

#include <optional>
#include <vector>

#include "viewer-export/base/sorter.h"
#include "viewer-export/derive/graph/node.h"
#include "viewer-export/join/observer.h"

namespace gpuprof {

struct ProcessGraph {
  explicit ProcessGraph(const TraceContext& context);

  CommonTime Common(RunTime time) const { return clock_.ToCommon(time); }
  CommonTime Start() const { return start_; }
  bool BeginsMidway() const {
    return context.recorded.from > context.trace.clock.ToRun(context.trace.process.started_at);
  }
  // It is known only when the trace has been read.
  CommonTime End() const { return std::max(Start(), Common(context.recorded.to)); }

  Edge NewEdge() {
    return {.key = KeyOfNumber(++keys_, Meeting::kWithinProcess, process_), .is_local = true};
  }
  Edge OfProcess(Meeting meeting) const {
    return {.key = KeyOfMeeting(meeting, process_), .uses = Edge::kLasting, .is_local = true};
  }
  template <typename... Parts>
  Edge OnHost(Meeting meeting, Parts... parts) const {
    return {KeyOfMeeting(meeting, host_, parts...), Edge::kLasting};
  }
  // A server has ever new ones, so they do not last.
  Edge OfPipe(uint64_t pipe) const {
    return {.key = KeyOfMeeting(Meeting::kPipe, host_, pipe), .uses = Edge::kUnknownUses};
  }

  const TraceContext& context;
  CostTable costs;
  std::vector<int64_t> times;  // By cost, over all lanes, without the stretches that await.
  std::vector<LaneInfo> lanes;
  Sorter<Node> nodes;
  TimeSpan gpu_work;             // From the first launch to the end of the last operation.
  bool is_successor = false;     // As GraphPart's.
  bool awaits_gpu_work = false;  // Otherwise the streams need not post it.

 private:
  mutable ClockCursor clock_{context.trace.clock};
  uint64_t host_, process_, keys_ = 0;
  CommonTime start_;
};

// Writes a lane in order of time, with as few nodes as will do.
class LaneWriter {
 public:
  LaneWriter(ProcessGraph& graph, uint32_t lane) : graph_(graph), lane_(lane) {}

  void Begin(CommonTime time, Stretch stretch);
  void Post(CommonTime time, const Edge& edge, Node::Op op = Node::Op::kPost) {
    Add(time, op, edge, Node::kFirst);
  }
  void Await(CommonTime time, const Edge& edge, Node::Op op = Node::Op::kAwait,
             Node::Phase phase = Node::kAwaits) {
    Add(time, op, edge, phase);
  }
  void Finish(CommonTime time, Node::Op op = Node::Op::kNone);

 private:
  void Add(CommonTime time, Node::Op op, const Edge& edge, Node::Phase phase);

  ProcessGraph& graph_;
  const uint32_t lane_;
  Stretch stretch_{CostTable::kNotRecorded, true};
  std::optional<Node> latest_;  // The next may add to it.
};

}  // namespace gpuprof
