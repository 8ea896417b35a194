#include "viewer-export/derive/graph/process_graph.h"

#include <algorithm>

namespace gpuprof {

ProcessGraph::ProcessGraph(const TraceContext& context) : context(context) {
  const Process& process = context.trace.process;
  // Imported files may name no host, and then differ only in the other.
  host_ = std::hash<std::string>()(process.host + process.boot_id);
  process_ = Raw(
      KeyOfMeeting(Meeting::kWithinProcess, host_, process.rank, process.pid, process.started_at));
  start_ = Common(std::max(context.recorded.from, context.trace.clock.ToRun(process.started_at)));
}

void LaneWriter::Begin(CommonTime time, Stretch stretch) {
  if (stretch == stretch_) return;
  if (!latest_ || latest_->time < time) Add(time, Node::Op::kNone, {}, Node::kFirst);
  stretch_ = stretch;
  latest_->cost = stretch.cost;    // NOLINT(bugprone-unchecked-optional-access): Add has set it.
  latest_->waits = stretch.waits;  // NOLINT(bugprone-unchecked-optional-access)
}

[[gnu::flatten]] void LaneWriter::Add(CommonTime time, Node::Op op, const Edge& edge,
                                      Node::Phase phase) {
  if (latest_) {
    time = std::max(time, latest_->time);
    if (time == latest_->time) {
      phase = std::max(phase, latest_->phase);
      latest_->has_more = latest_->op >= Node::Op::kAwait && op >= Node::Op::kAwait;
    }
    graph_.nodes.Add(*latest_);
    // Where no sample shows what a thread does, it only may be waiting.
    if (!stretch_.waits || stretch_.is_doubtful ||
        graph_.costs[stretch_.cost].state == State::kUnknown) {
      graph_.times.resize(graph_.costs.Size());
      int64_t& sum = graph_.times[stretch_.cost];
      sum = std::min(sum + (time - latest_->time), kMaxDuration);
    }
  } else {
    graph_.lanes[lane_].start = time;
  }
  latest_ = {time,          edge.key,       lane_,
             stretch_.cost, edge.uses,      op,
             phase,         stretch_.waits, edge.is_inferred,
             edge.if_seen,  edge.is_mutual, false,
             edge.is_local};
}

void LaneWriter::Finish(CommonTime time, Node::Op op) {
  Add(time, op, {}, Node::kFirst);
  Node last = *std::exchange(latest_, std::nullopt);  // NOLINT(bugprone-unchecked-optional-access)
  last.cost = CostTable::kNotRecorded;
  last.waits = true;
  graph_.nodes.Add(last);
  graph_.lanes[lane_].end = last.time;
}

}  // namespace gpuprof
