#include "viewer-export/derive/graph/simulation.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <unordered_map>

#include "viewer-export/derive/graph/balance.h"
#include "viewer-export/derive/graph/node_order.h"
#include "viewer-export/derive/graph/open_edges.h"

namespace gpuprof {
namespace {

// Between queued operations, and from a launch to an idle stream, where the trace does not show it.
constexpr int64_t kBackToBack = 1'500, kLaunchLatency = 5'000;

template <typename Visit>
void ForEachEndingLane(const Graph& graph, Visit visit) {
  const auto parts = graph.Parts();
  const bool has_drivers = std::any_of(parts.begin(), parts.end(), std::mem_fn(&GraphPart::Drives));
  LaneId id = 0;
  for (const GraphPart& part : parts) {
    for (const LaneInfo& lane : part.lanes) {
      if (lane.ends_job && (part.Drives() || !has_drivers)) visit(id, lane);
      ++id;
    }
  }
}

class Simulation {
 public:
  Simulation(const Graph& graph, std::span<const Scenario> scenarios, LegLog* legs);

  std::vector<int64_t> Run();

 private:
  struct Lane {
    const LaneInfo* info;
    uint32_t part;
    CommonTime since;         // When its present stretch began, or was last split.
    ScenarioTimes predicted;  // Of `since`, without the change that balance makes to its part.
    CostId cost = CostTable::kNotRecorded;
    CostId latest_work = CostTable::kNotRecorded, holder = CostTable::kNotRecorded;
    bool waits = true, has_started = false;
    // It idled while its process waited for other ranks or the GPU, and so seems to have spent that
    // time itself, as a library's progress thread does. It holds nobody back, and catches up when
    // it is next woken.
    bool is_adrift = false;
    LegId leg = LegId::kNone;  // Its latest.
    uint64_t wakes = 0;        // How many waits of other threads it has ended.
    Arrival awaited{};
    Arrival ended_threads{};  // That it created, and has not been seen to join.
  };
  // The lane that last communicated for a rank.
  struct Communicator {
    std::tuple<CommonTime, Node::Phase, uint32_t> since{CommonTime::kMin, {}, 0};
    LaneId lane = kNoLane;
  };

  void TabulateEffects(std::span<const Scenario> scenarios);
  void Take(uint32_t part, const Node& node);
  void Await(LaneId id, const Node& node);
  void AwaitLane(LaneId id, LaneId other_id, const Node& node);
  void EndThread(LaneId id);
  void Close(LaneId id, CommonTime time);
  void PredictEnd(Lane& lane, CommonTime time);
  void HoldBack(Lane& lane, CommonTime time, const ScenarioTimes& until);
  void FlushLegs();
  Reach ReachOf(LaneId id) const { return {lanes_[id].since, id, lanes_[id].leg}; }
  const ScenarioTimes& TimesOf(const Lane& lane);
  LaneId LaneOf(MeetingKey thread) const {
    const auto found = threads_.find(thread);
    return found != threads_.end() ? found->second : kNoLane;
  }
  double& Change(uint32_t part, size_t scenario) { return changes_[part * count_ + scenario]; }

  const Graph& graph_;
  const TimeSpan working_;
  LegLog* legs_;
  const size_t count_;  // Of scenarios.
  // A table for each set of scenarios that apply to some part: by cost, and then by scenario.
  std::vector<Effect> effects_;
  std::vector<double> working_factors_;  // Of the same, side by side.
  std::vector<size_t> table_of_;         // By part: how many rows lie before its table.
  std::vector<std::pair<size_t, Balance>> balances_;  // With their scenarios.
  std::vector<Lane> lanes_;
  std::vector<LaneId> first_lanes_;  // By part.
  std::vector<double> changes_;      // By part, and then by scenario.
  OpenEdges edges_;
  std::unordered_map<MeetingKey, LaneId> threads_;
  std::unordered_map<Rank, Communicator> communicators_;
  std::vector<Communicator*> communicator_of_;  // By part.
  ScenarioTimes times_;
};

Simulation::Simulation(const Graph& graph, std::span<const Scenario> scenarios, LegLog* legs)
    : graph_(graph),
      working_(graph.Working()),
      legs_(legs),
      count_(scenarios.size()),
      changes_(graph.Parts().size() * scenarios.size()),
      times_(scenarios.size()) {
  const CommonTime start = graph.Recorded().start;
  for (const GraphPart& part : graph.Parts()) {
    for (const LaneInfo& info : part.lanes) {
      lanes_.push_back({&info, static_cast<uint32_t>(first_lanes_.size()), start,
                        ScenarioTimes(scenarios.size(), static_cast<double>(Raw(start)))});
    }
    first_lanes_.push_back(lanes_.size() - part.lanes.size());
    communicator_of_.push_back(&communicators_[part.rank]);
  }
  TabulateEffects(scenarios);
  for (size_t k = 0; k < count_; ++k) {
    if (!scenarios[k].balance) continue;
    std::vector<bool> included;
    for (const GraphPart& part : graph.Parts())
      included.push_back(scenarios[k].AppliesTo(part.rank));
    balances_.emplace_back(k, Balance(graph, included));
  }
}

void Simulation::TabulateEffects(std::span<const Scenario> scenarios) {
  const bool has_gpu_work = graph_.HasGpuWork();
  const CostTable& costs = graph_.Costs();
  std::map<std::vector<bool>, size_t> tables;
  for (const GraphPart& part : graph_.Parts()) {
    std::vector<bool> applies;
    for (const Scenario& scenario : scenarios) applies.push_back(scenario.AppliesTo(part.rank));
    const auto [table, is_new] = tables.try_emplace(applies, tables.size() * costs.Size());
    table_of_.push_back(table->second);
    for (CostId id = 0; is_new && id < costs.Size(); ++id) {
      for (size_t k = 0; k < count_; ++k) {
        effects_.push_back(applies[k] ? scenarios[k].On(costs[id], has_gpu_work) : Effect());
        working_factors_.push_back(effects_.back().while_working);
      }
    }
  }
}

const ScenarioTimes& Simulation::TimesOf(const Lane& lane) {
  if (balances_.empty()) return lane.predicted;
  for (size_t k = 0; k < times_.size(); ++k) times_[k] = lane.predicted[k] + Change(lane.part, k);
  return times_;
}

void Simulation::PredictEnd(Lane& lane, CommonTime time) {
  const Arrival& awaited = lane.awaited;
  const CommonTime ready = std::max(lane.since, awaited.time);
  const int64_t own = time - ready;
  const int64_t inside =
      std::max(std::min(time, working_.end), ready) - std::clamp(working_.start, ready, time);
  const double working = inside <= 0 ? 0 : inside == own ? 1 : static_cast<double>(inside) / own;
  const Effect* effects = &effects_[(table_of_[lane.part] + lane.cost) * count_];
  double* free = lane.predicted.data();
  const bool is_plain = lane.holder == CostTable::kNotRecorded && working == 1;
  if (is_plain && awaited.lane == kNoLane) {
    const auto duration = static_cast<double>(own);
    const double* factors = &working_factors_[effects - effects_.data()];
#pragma omp simd
    for (size_t k = 0; k < count_; ++k) free[k] += factors[k] * duration;
    return;
  }
  const Effect* holders = lane.holder != CostTable::kNotRecorded
                              ? &effects_[(table_of_[lane.part] + lane.holder) * count_]
                              : effects;
  const auto factor_in = [&](size_t k) {
    if (is_plain) return effects[k].while_working;
    const auto of = [&](const Effect& e) { return e.own + working * (e.while_working - e.own); };
    const double factor = of(effects[k]);
    return factor != 1 ? factor : of(holders[k]);
  };
  if (awaited.lane == kNoLane) {
    for (size_t k = 0; k < count_; ++k) free[k] += factor_in(k) * own;
    return;
  }

  const auto arrival_in = [&](size_t k) { return awaited.predicted[k] - Change(lane.part, k); };
  const Cost& cost = graph_.Costs()[lane.cost];
  if (cost.form != Cost::Form::kQueueing || cost.kind == PathKind::kUnknown) {
    for (size_t k = 0; k < count_; ++k) {
      const double wait = std::max(arrival_in(k) - free[k], 0.0);
      free[k] += effects[k].wait * wait + factor_in(k) * own;
    }
    return;
  }
  // A launch's latency passes while the stream is still busy, if it is.
  const bool was_idle = awaited.time > lane.since;
  const int64_t after_stream = was_idle ? std::min(own, kBackToBack) : own;
  const int64_t after_launch = std::min(time - awaited.time, std::max(own, kLaunchLatency));
  for (size_t k = 0; k < count_; ++k) {
    const double factor = factor_in(k);
    free[k] = std::max(free[k] + factor * after_stream, arrival_in(k) + factor * after_launch);
  }
}

void Simulation::Close(LaneId id, CommonTime time) {
  Lane& lane = lanes_[id];
  if (count_ != 0) PredictEnd(lane, time);
  const Arrival& awaited = lane.awaited;
  const bool has_waited = awaited.time > lane.since;
  if (legs_ != nullptr && time > lane.since) {
    lane.leg = legs_->Add(
        {has_waited ? awaited.time : lane.since, time, id, lane.cost,
         has_waited ? awaited.lane : kNoLane, lane.holder, has_waited && awaited.is_inferred},
        has_waited ? awaited.leg : lane.leg);
  }
  lane.since = time;
  lane.holder = CostTable::kNotRecorded;
  lane.awaited.Clear();
}

void Simulation::FlushLegs() {
  for (const Lane& lane : lanes_) {
    for (const LegId leg : {lane.leg, lane.awaited.leg, lane.ended_threads.leg}) legs_->Keep(leg);
  }
  edges_.KeepLegs(*legs_);
  legs_->Flush();
}

// The lane gets no further than it is until another reaches what that did at `time`.
void Simulation::HoldBack(Lane& lane, CommonTime time, const ScenarioTimes& until) {
  if (time > lane.since) return;
  for (size_t k = 0; k < count_; ++k) {
    lane.predicted[k] = std::max(lane.predicted[k], until[k] - Change(lane.part, k));
  }
}

void Simulation::AwaitLane(LaneId id, LaneId other_id, const Node& node) {
  if (other_id == kNoLane || other_id == id) return;
  Lane &lane = lanes_[id], &other = lanes_[other_id];
  if (node.op == Node::Op::kAwaitThread) {
    // One that has handed over more than the news of its start is no mere bystander.
    if (lane.since >= other.info->stop_from && other.wakes < 2) return;
    other.wakes += node.is_mutual || !node.is_inferred ? 1 : 0;
  }
  if (!other.waits) Close(other_id, node.time);
  if (node.is_mutual && !lane.is_adrift) HoldBack(other, lane.since, TimesOf(lane));
  if (lane.is_adrift && other.since > lane.since) {
    const ScenarioTimes& times = TimesOf(other);
    for (size_t k = 0; k < times.size(); ++k) lane.predicted[k] = times[k] - Change(lane.part, k);
  }
  const State awaited = other.waits ? graph_.Costs()[other.cost].state : State::kNone;
  lane.is_adrift = !lane.info->leads &&
                   (other.is_adrift || awaited == State::kComm || awaited == State::kGpuWait);
  if (const Arrival& ended = other.ended_threads;
      node.op == Node::Op::kAwaitCreator && ended.lane != kNoLane) {
    HoldBack(other, ended.time, ended.predicted);
  }
  lane.awaited.Add(ReachOf(other_id), node.is_inferred, TimesOf(other));
}

void Simulation::Await(LaneId id, const Node& node) {
  Lane& lane = lanes_[id];
  if (node.op == Node::Op::kAwait) {
    edges_.With(node, [&](const Arrival& posts) {
      if (posts.lane == kNoLane || (node.if_seen && posts.time <= lane.since)) return;
      lane.awaited.Add(posts, node.is_inferred, posts.predicted);
    });
  } else if (node.op == Node::Op::kAwaitRank) {
    const auto found = communicators_.find(static_cast<Rank>(node.key));
    if (found != communicators_.end()) AwaitLane(id, found->second.lane, node);
  } else if (node.op == Node::Op::kHeldBy) {
    if (const LaneId holder = LaneOf(node.key); holder != kNoLane)
      lane.holder = lanes_[holder].latest_work;
  } else {
    AwaitLane(id, LaneOf(node.key), node);
    // A join that has no need to wait leaves no event.
    const Arrival& ended = lane.ended_threads;
    if (!node.is_inferred && ended.lane != kNoLane) {
      lane.awaited.Add(ended, true, ended.predicted);
    }
  }
}

void Simulation::EndThread(LaneId id) {
  Lane& lane = lanes_[id];
  if (lane.ended_threads.lane != kNoLane) HoldBack(lane, lane.since, lane.ended_threads.predicted);
  const LaneId creator_id = LaneOf(lane.info->creator);
  if (creator_id == kNoLane || lane.is_adrift) return;
  Lane& creator = lanes_[creator_id];
  const LaneInfo& info = *lane.info;
  const bool was_awaited = creator.waits && creator.since < info.stop_from;
  const bool ends_with_creator = creator.info->end - info.end < info.end - info.stop_from;
  if (!was_awaited && (info.is_background || ends_with_creator)) return;
  creator.ended_threads.Add(ReachOf(id), true, TimesOf(lane));
}

void Simulation::Take(uint32_t part, const Node& node) {
  for (auto& [k, balance] : balances_) Change(part, k) = balance.ChangeBefore(part, node.time);
  const LaneId id = first_lanes_[part] + node.lane;
  Lane& lane = lanes_[id];
  if (node.op >= Node::Op::kAwait) Await(id, node);
  const GraphPart& own = graph_.Parts()[part];
  const bool goes_on = node.op == Node::Op::kHeldBy && own.costs[node.cost].cost == lane.cost;
  if (node.has_more || goes_on) return;
  // A post that was added afterwards may fall into a wait, which must stay whole.
  if (node.cost != Stretch::kSame || !lane.waits) Close(id, node.time);
  if (!std::exchange(lane.has_started, true) && !lane.info->is_stream)
    threads_[lane.info->thread] = id;

  if (node.op == Node::Op::kPost) {
    edges_.With(node, [&](Arrival& posts) { posts.Add(ReachOf(id), false, TimesOf(lane)); });
  }
  if (node.op == Node::Op::kThreadEnd) EndThread(id);
  if (node.cost == Stretch::kSame) return;
  lane.cost = own.costs[node.cost].cost;
  lane.waits = node.waits;
  const Cost& cost = graph_.Costs()[lane.cost];
  if (cost.state != State::kGil && cost.state != State::kLock) lane.latest_work = lane.cost;
  if (cost.kind != PathKind::kComm && cost.state != State::kComm) return;
  // A rank's processes may come out of turn.
  const Communicator latest{{node.time, node.phase, part}, id};
  if (latest.since >= communicator_of_[part]->since) *communicator_of_[part] = latest;
}

std::vector<int64_t> Simulation::Run() {
  ForEachNode(graph_, [&](uint32_t part, std::span<const Node> nodes) {
    for (const Node& node : nodes) Take(part, node);
    if (legs_ != nullptr && legs_->IsFull()) FlushLegs();
  });
  if (legs_ != nullptr) FlushLegs();
  Arrival last;
  ForEachEndingLane(graph_, [&](LaneId id, const LaneInfo& /*info*/) {
    last.Add(ReachOf(id), false, TimesOf(lanes_[id]));
  });
  const TimeSpan recorded = graph_.Recorded();
  std::vector<int64_t> durations(count_, recorded.end - recorded.start);
  for (size_t k = 0; k < last.predicted.size(); ++k) {
    const double change = last.predicted[k] - static_cast<double>(Raw(last.time));
    durations[k] += std::llround(std::min<double>(change, kMaxDuration));
  }
  return durations;
}

}  // namespace

LaneId LastLane(const Graph& graph) {
  LaneId last = kNoLane;
  std::pair latest(CommonTime::kMin, false);
  ForEachEndingLane(graph, [&](LaneId id, const LaneInfo& lane) {
    if (const std::pair end(lane.end, lane.is_stream); end > latest) {
      latest = end;
      last = id;
    }
  });
  return last;
}

Tape<Leg> RecordedLegs(const Graph& graph) {
  size_t lanes = 0;
  for (const GraphPart& part : graph.Parts()) lanes += part.lanes.size();
  LegLog legs(lanes);
  Simulation(graph, {}, &legs).Run();
  return legs.Finish();
}

std::vector<int64_t> Predict(const Graph& graph, std::span<const Scenario> scenarios) {
  return Simulation(graph, scenarios, nullptr).Run();
}

}  // namespace gpuprof
