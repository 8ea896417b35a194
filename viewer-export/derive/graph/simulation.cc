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
  struct alignas(64) Lane {
    CommonTime since;          // When its present stretch began, or was last split.
    LegId leg = LegId::kNone;  // Its latest.
    uint32_t part;
    CostId cost = CostTable::kNotRecorded;
    CostId latest_work = CostTable::kNotRecorded, holder = CostTable::kNotRecorded;
    uint32_t table;  // How many rows of `effects_` lie before those of its part.
    bool waits = true, has_started = false;
    // It idled while its process waited for other ranks or the GPU, and so seems to have spent that
    // time itself, as a library's progress thread does. It holds nobody back, and catches up when
    // it is next woken.
    bool is_adrift = false;
    ScenarioTimes predicted;  // Of `since`, without the change that balance makes to its part.
    Arrival awaited{};
    uint32_t first_of_rank;  // The part.
    bool leads;              // As `info`, which is seldom in the cache.
    const LaneInfo* info;
    uint64_t wakes = 0;       // How many waits of other threads it has ended.
    Arrival ended_threads{};  // That it created, and has not been seen to join.
  };
  // What each node needs to know of its cost, which is too large to stay in the cache.
  struct CostTraits {
    bool is_contended, communicates, waits_for_gpu, is_in_pool;
    bool is_latency;  // What follows its wait is only the time that news takes to come.
  };
  // The lane that last communicated for a rank.
  struct Communicator {
    std::tuple<CommonTime, Node::Phase, uint32_t> since{CommonTime::kMin, {}, 0};
    LaneId lane = kNoLane;
  };

  std::vector<uint32_t> TabulateEffects(std::span<const Scenario> scenarios);
  void PrefetchFor(std::span<const Node> next) const;
  void Take(std::span<const Node> nodes);
  void Take(const Node& node);
  void Await(LaneId id, const Node& node);
  void AwaitLane(LaneId id, LaneId other_id, const Node& node);
  void FindHolder(LaneId id, LaneId waker);
  void TakeLock(LaneId id);
  void EndThread(LaneId id);
  void Close(LaneId id, CommonTime time);
  const double* FactorsOf(const Lane& lane, CommonTime start, CommonTime end);
  void PredictEnd(Lane& lane, CommonTime time);
  void HoldBack(Lane& lane, CommonTime time, const ScenarioTimes& until);
  void KeepLegs();
  Reach ReachOf(LaneId id) const { return {lanes_[id].since, id, lanes_[id].leg}; }
  const ScenarioTimes& TimesOf(const Lane& lane);
  LaneId LaneOf(MeetingKey thread) const {
    const auto found = threads_.find(thread);
    return found != threads_.end() ? found->second : kNoLane;
  }
  CostId CallerOf(const Lane& lane) const {
    return traits_[lane.cost].is_in_pool ? callers_[lane.part] : CostTable::kNotRecorded;
  }
  double& Change(uint32_t part, size_t scenario) { return changes_[part * count_ + scenario]; }

  const Graph& graph_;
  const TimeSpan working_;
  const JobEnd end_ = EndOf(graph_);
  LegLog* legs_;
  const size_t count_;  // Of scenarios.
  // A table for each set of scenarios that apply to some part: by cost, and then by scenario.
  std::vector<Effect> effects_;
  std::vector<double> working_factors_;               // Of the same, side by side.
  std::vector<std::pair<size_t, Balance>> balances_;  // With their scenarios.
  std::vector<CostTraits> traits_;                    // By cost.
  const std::vector<Effect> no_effects_ = std::vector<Effect>(count_);
  std::vector<Lane> lanes_;
  std::vector<uint64_t> waits_ended_;                      // By each lane.
  ScenarioTimes launcher_change_ = ScenarioTimes(count_);  // After `end_`.
  std::vector<double> changes_;                            // By part, and then by scenario.
  OpenEdges edges_;
  std::unordered_map<MeetingKey, LaneId> threads_;
  // Who last had what a process's threads wait for at a cost: a lock, or the GIL.
  std::map<std::pair<uint32_t, CostId>, LaneId> holders_;
  std::vector<Communicator> communicators_;  // By the first part of each rank.
  std::vector<CostId> callers_;              // By part: where its leading thread waits, if it does.
  std::vector<double> times_, factors_;      // What TimesOf and FactorsOf return.
};

Simulation::Simulation(const Graph& graph, std::span<const Scenario> scenarios, LegLog* legs)
    : graph_(graph),
      working_(graph.Working()),
      legs_(legs),
      count_(scenarios.size()),
      changes_(graph.Parts().size() * count_),
      communicators_(graph.Parts().size()),
      callers_(graph.Parts().size(), CostTable::kNotRecorded),
      times_(count_),
      factors_(count_) {
  const CommonTime start = graph.Recorded().start;
  for (CostId id = 0; id < graph.Costs().Size(); ++id) {
    const Cost& cost = graph.Costs()[id];
    traits_.push_back(
        {.is_contended = cost.state == State::kGil || cost.state == State::kLock,
         .communicates = cost.kind == PathKind::kComm || cost.state == State::kComm,
         .waits_for_gpu = WaitsForGpu(cost),
         .is_in_pool = cost.is_in_pool,
         .is_latency = (cost.form == Cost::Form::kGpuWait && cost.kind != PathKind::kCopy) ||
                       (cost.form == Cost::Form::kQueueing && cost.kind != PathKind::kUnknown)});
  }
  const std::vector<uint32_t> tables = TabulateEffects(scenarios);
  for (uint32_t part = 0; part < tables.size(); ++part) {
    for (const LaneInfo& info : graph.Parts()[part].lanes) {
      lanes_.push_back({.since = start,
                        .part = part,
                        .table = tables[part],
                        .predicted = ScenarioTimes(count_, static_cast<double>(Raw(start))),
                        .awaited = {.predicted = ScenarioTimes(count_)},
                        .first_of_rank = graph.PartsOf(graph.Parts()[part].rank).first,
                        .leads = info.leads,
                        .info = &info});
    }
  }
  waits_ended_.resize(lanes_.size());
  for (size_t k = 0; k < count_; ++k) {
    if (!scenarios[k].balance) continue;
    std::vector<bool> included;
    for (const GraphPart& part : graph.Parts())
      included.push_back(scenarios[k].AppliesTo(part.rank));
    balances_.emplace_back(k, Balance(graph, included));
  }
}

// Returns Lane::table for each part.
std::vector<uint32_t> Simulation::TabulateEffects(std::span<const Scenario> scenarios) {
  std::vector<uint32_t> table_of;
  const bool has_gpu_work = graph_.HasGpuWork();
  const CostTable& costs = graph_.Costs();
  std::map<std::vector<bool>, size_t> tables;
  for (const GraphPart& part : graph_.Parts()) {
    std::vector<bool> applies;
    for (const Scenario& scenario : scenarios) applies.push_back(scenario.AppliesTo(part.rank));
    const auto [table, is_new] = tables.try_emplace(applies, tables.size() * costs.Size());
    table_of.push_back(table->second);
    for (CostId id = 0; is_new && id < costs.Size(); ++id) {
      for (size_t k = 0; k < count_; ++k) {
        const bool may_change = applies[k] && id != CostTable::kNotRecorded;
        effects_.push_back(may_change ? scenarios[k].On(costs[id], has_gpu_work) : Effect());
        working_factors_.push_back(effects_.back().while_working);
      }
    }
  }
  return table_of;
}

const ScenarioTimes& Simulation::TimesOf(const Lane& lane) {
  if (balances_.empty()) return lane.predicted;
  for (size_t k = 0; k < times_.size(); ++k) times_[k] = lane.predicted[k] + Change(lane.part, k);
  return times_;
}

// For a stretch that another thread holds up, that is a pool's, or that is not wholly within
// Graph::Working.
[[gnu::noinline]] const double* Simulation::FactorsOf(const Lane& lane, CommonTime start,
                                                      CommonTime end) {
  const int64_t inside =
      std::max(std::min(end, working_.end), start) - std::clamp(working_.start, start, end);
  const double working = inside <= 0 ? 0 : static_cast<double>(inside) / (end - start);
  const CostId holder = lane.holder != CostTable::kNotRecorded ? lane.holder : lane.cost;
  const CostId caller = CallerOf(lane);
  for (size_t k = 0; k < count_; ++k) {
    const auto factor_of = [&](const Effect& effect) {
      return effect.own + working * (effect.while_working - effect.own);
    };
    const Effect &own = effects_[size_t{lane.table + lane.cost} * count_ + k],
                 &holders = effects_[size_t{lane.table + holder} * count_ + k];
    factors_[k] =
        own.is_named || factor_of(own) != 1
            ? factor_of(own)
            : factor_of(holders) * effects_[size_t{lane.table + caller} * count_ + k].of_pool;
  }
  return factors_.data();
}

void Simulation::PredictEnd(Lane& lane, CommonTime time) {
  const Arrival& awaited = lane.awaited;
  const CommonTime ready = std::max(lane.since, awaited.time);
  const int64_t own = time - ready;
  const size_t row = size_t{lane.table + lane.cost} * count_;
  double* free = lane.predicted.data();
  const bool is_inside = working_.start <= ready && time <= working_.end;
  const bool is_plain = is_inside && lane.holder == CostTable::kNotRecorded &&
                        CallerOf(lane) == CostTable::kNotRecorded;
  const double* factors = is_plain ? &working_factors_[row] : FactorsOf(lane, ready, time);
  if (time > end_.time && static_cast<LaneId>(&lane - lanes_.data()) == end_.launcher) {
    for (size_t k = 0; k < count_; ++k)
      launcher_change_[k] += (factors[k] - 1) * (time - std::max(ready, end_.time));
  }
  const auto duration = static_cast<double>(own);
  if (awaited.lane == kNoLane) {
#pragma omp simd
    for (size_t k = 0; k < count_; ++k) free[k] += factors[k] * duration;
    return;
  }

  // A process must wait for the last of its GPU work before it can shut down.
  const bool is_last_wait =
      traits_[lane.cost].waits_for_gpu && awaited.time >= graph_.Parts()[lane.part].gpu_work.end;
  const Effect* effects = is_last_wait ? no_effects_.data() : &effects_[row];
  const double *arrival = awaited.predicted.data(),
               *change = &changes_[balances_.empty() ? 0 : lane.part * count_];
  if (!traits_[lane.cost].is_latency) {
#pragma omp simd
    for (size_t k = 0; k < count_; ++k) {
      const double wait = arrival[k] - change[k] - free[k];
      free[k] += effects[k].wait * (wait > 0 ? wait : 0) + factors[k] * duration;
    }
    return;
  }
  // A launch's latency passes while the stream is still busy, if it is. Likewise, a thread that
  // finds the GPU's work done need not be woken.
  const bool was_idle = awaited.time > lane.since;
  const double after_stream = was_idle ? std::min(own, kBackToBack) : own;
  const double after_launch = std::min(time - awaited.time, std::max(own, kLaunchLatency));
#pragma omp simd
  for (size_t k = 0; k < count_; ++k) {
    const double queued = free[k] + factors[k] * after_stream;
    const double launched = arrival[k] - change[k] + factors[k] * after_launch;
    const double alone = free[k] + factors[k] * duration;
    free[k] = alone + effects[k].wait * ((queued < launched ? launched : queued) - alone);
  }
}

[[gnu::noinline]] void Simulation::TakeLock(LaneId id) {
  Lane& lane = lanes_[id];
  holders_[{lane.part, lane.cost}] = id;
  lane.holder = CostTable::kNotRecorded;
}

void Simulation::Close(LaneId id, CommonTime time) {
  Lane& lane = lanes_[id];
  if (count_ != 0) PredictEnd(lane, time);
  const Arrival& awaited = lane.awaited;
  const bool has_waited = awaited.time > lane.since;
  if (legs_ != nullptr && time > lane.since) {
    constexpr uint32_t kWaitsOfOneTask = 3;  // For its start, its result and its end.
    const bool is_supplied = has_waited && ++waits_ended_[awaited.lane] > kWaitsOfOneTask;
    lane.leg = legs_->Add({has_waited ? awaited.time : lane.since, time, id, lane.cost,
                           has_waited ? awaited.lane : kNoLane, lane.holder,
                           has_waited && awaited.is_inferred, is_supplied},
                          has_waited ? awaited.leg : lane.leg);
  }
  lane.since = time;
  if (lane.holder != CostTable::kNotRecorded) [[unlikely]] {
    TakeLock(id);
  }
  lane.awaited.Clear();
}

void Simulation::KeepLegs() {
  for (const Lane& lane : lanes_) {
    for (const LegId leg : {lane.leg, lane.awaited.leg, lane.ended_threads.leg}) legs_->Keep(leg);
  }
  edges_.KeepLegs(*legs_);
}

// The lane gets no further than it is until another reaches what that did at `time`.
void Simulation::HoldBack(Lane& lane, CommonTime time, const ScenarioTimes& until) {
  if (time > lane.since) return;
  for (size_t k = 0; k < count_; ++k) {
    lane.predicted[k] = std::max(lane.predicted[k], until[k] - Change(lane.part, k));
  }
}

[[gnu::noinline]] void Simulation::AwaitLane(LaneId id, LaneId other_id, const Node& node) {
  if (other_id == kNoLane || other_id == id) return;
  Lane &lane = lanes_[id], &other = lanes_[other_id];
  if (node.op == Node::Op::kAwaitThread) {
    const bool may_join = lane.since >= other.info->stop_from && lane.info->end > other.info->end;
    // One that has handed over more than the news of its start is no mere bystander.
    if (may_join && other.wakes < 2) return;
    other.wakes += node.is_mutual || !node.is_inferred ? 1 : 0;
  }
  if (!other.waits) Close(other_id, node.time);
  if (node.is_mutual && !lane.is_adrift) HoldBack(other, lane.since, TimesOf(lane));
  if (lane.is_adrift && other.since > lane.since) {
    const ScenarioTimes& times = TimesOf(other);
    for (size_t k = 0; k < times.size(); ++k) lane.predicted[k] = times[k] - Change(lane.part, k);
  }
  const State awaited = other.waits ? graph_.Costs()[other.cost].state : State::kNone;
  lane.is_adrift =
      !lane.leads && (other.is_adrift || awaited == State::kComm || awaited == State::kGpuWait);
  if (const Arrival& ended = other.ended_threads;
      node.op == Node::Op::kAwaitCreator && ended.lane != kNoLane) {
    HoldBack(other, ended.time, ended.predicted);
  }
  lane.awaited.Add(ReachOf(other_id), node.is_inferred, TimesOf(other));
}

// Where several threads queue, the one that ends a wait may itself be waiting in the middle of it.
[[gnu::noinline]] void Simulation::FindHolder(LaneId id, LaneId waker) {
  if (waker == kNoLane) return;
  Lane& lane = lanes_[id];
  LaneId& holder = holders_.try_emplace({lane.part, lane.cost}, waker).first->second;
  if (holder == id || !traits_[lanes_[waker].cost].is_contended) holder = waker;
  lane.holder = lanes_[holder].latest_work;
}

void Simulation::Await(LaneId id, const Node& node) {
  Lane& lane = lanes_[id];
  if (node.op == Node::Op::kAwait) {
    edges_.With(node, [&](const Arrival& posts) {
      if (posts.lane == kNoLane || (node.if_seen && posts.time <= lane.since)) return;
      lane.awaited.Add(posts, node.is_inferred, posts.predicted);
    });
  } else if (node.op == Node::Op::kAwaitRank) {
    const auto [first, end] = graph_.PartsOf(static_cast<Rank>(node.key));
    if (first != end) AwaitLane(id, communicators_[first].lane, node);
  } else if (node.op == Node::Op::kHeldBy) {
    FindHolder(id, LaneOf(node.key));
  } else {
    AwaitLane(id, LaneOf(node.key), node);
    // A join that has no need to wait leaves no event.
    const Arrival& ended = lane.ended_threads;
    if (!node.is_inferred && ended.lane != kNoLane) {
      lane.awaited.Add(ended, true, ended.predicted);
    }
  }
}

[[gnu::noinline]] void Simulation::EndThread(LaneId id) {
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

// The lanes of a large job do not fit in a core's cache, and take turns every few nodes.
[[gnu::always_inline]] inline void Simulation::PrefetchFor(std::span<const Node> next) const {
  constexpr size_t kNear = 8, kFar = 24, kBusyBytes = 128;
  if (next.size() <= kFar) return;
  Prefetch(&next[kFar], 1, kFar * sizeof(Node));
  Prefetch(&lanes_[next[kFar].lane], kBusyBytes);
  if (next[kFar].op != Node::Op::kNone) edges_.PrefetchSlot(next[kFar].key);
  if (count_ == 0 || next[kNear].lane == next[kNear - 1].lane) return;
  const Lane& near = lanes_[next[kNear].lane];
  Prefetch(near.predicted.data(), count_ * sizeof(double));
  Prefetch(near.awaited.predicted.data(), count_ * sizeof(double));
}

void Simulation::Take(const Node& node) {
  const LaneId id = node.lane;
  Lane& lane = lanes_[id];
  const uint32_t part = lane.part;
  for (auto& [k, balance] : balances_) Change(part, k) = balance.ChangeBefore(part, node.time);
  if (node.op >= Node::Op::kAwait) Await(id, node);
  const bool goes_on = node.op == Node::Op::kHeldBy && node.cost == lane.cost;
  if (node.has_more || goes_on) return;
  // A post that was added afterwards may fall into a wait, which must stay whole.
  if (node.cost != Stretch::kSame || !lane.waits) Close(id, node.time);
  if (!std::exchange(lane.has_started, true) && !lane.info->is_stream)
    threads_[lane.info->thread] = id;

  if (node.op == Node::Op::kPost || node.op == Node::Op::kPostAnew) {
    edges_.With(node, [&](Arrival& posts) {
      if (node.op == Node::Op::kPostAnew) posts.Clear();
      posts.Add(ReachOf(id), false, TimesOf(lane));
    });
  }
  if (node.op == Node::Op::kThreadEnd) EndThread(id);
  if (node.cost == Stretch::kSame) return;
  lane.cost = node.cost;
  lane.waits = node.waits;
  const CostTraits traits = traits_[node.cost];
  if (!traits.is_contended) lane.latest_work = node.cost;
  if (lane.leads && !traits.is_in_pool && !lane.info->is_stream)
    callers_[part] = node.waits ? node.cost : CostTable::kNotRecorded;
  if (!traits.communicates) return;
  // A rank's processes may come out of turn.
  const Communicator latest{{node.time, node.phase, part}, id};
  Communicator& own = communicators_[lane.first_of_rank];
  if (latest.since >= own.since) own = latest;
}

[[gnu::flatten]] void Simulation::Take(std::span<const Node> nodes) {
  for (size_t i = 0; i < nodes.size(); ++i) {
    PrefetchFor(nodes.subspan(i));
    Take(nodes[i]);
  }
}

std::vector<int64_t> Simulation::Run() {
  ForEachNode(graph_, [&](std::span<const Node> nodes) {
    Take(nodes);
    if (legs_ == nullptr || !legs_->IsFull()) return;
    KeepLegs();
    legs_->Flush();
  });
  if (legs_ != nullptr) KeepLegs();
  Arrival last;
  ForEachEndingLane(graph_, [&](LaneId id, const LaneInfo& /*info*/) {
    last.Add(ReachOf(id), false, TimesOf(lanes_[id]));
  });
  std::vector<int64_t> savings(count_);
  for (size_t k = 0; k < last.predicted.size(); ++k) {
    const double change =
        last.predicted[k] - static_cast<double>(Raw(last.time)) + launcher_change_[k];
    savings[k] = -std::llround(std::min<double>(change, kMaxDuration));
  }
  return savings;
}

}  // namespace

JobEnd EndOf(const Graph& graph) {
  JobEnd end;
  bool is_stream = false;
  ForEachEndingLane(graph, [&](LaneId id, const LaneInfo& lane) {
    if (std::pair(lane.end, lane.is_stream) <= std::pair(end.time, is_stream)) return;
    end = {lane.end, id};
    is_stream = lane.is_stream;
  });
  LaneId id = 0;
  CommonTime latest = end.time;
  for (const GraphPart& part : graph.Parts()) {
    for (const LaneInfo& lane : part.lanes) {
      if (lane.ends_job && lane.end > latest) {
        latest = lane.end;
        end.launcher = id;
      }
      ++id;
    }
  }
  return end;
}

Tape<Leg> RecordedLegs(const Graph& graph) {
  size_t lanes = 0;
  for (const GraphPart& part : graph.Parts()) lanes += part.lanes.size();
  LegLog legs(lanes);
  Simulation(graph, {}, &legs).Run();
  return legs.Finish();
}

std::vector<int64_t> PredictSavings(const Graph& graph, std::span<const Scenario> scenarios) {
  return Simulation(graph, scenarios, nullptr).Run();
}

}  // namespace gpuprof
