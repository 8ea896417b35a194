#include "viewer-export/derive/rank_times.h"

#include "viewer-export/base/recent.h"
#include "viewer-export/derive/extra_time.h"
#include "viewer-export/model/mpi_calls.h"

namespace gpuprof {

RankTimes::RankTimes(Facts& facts, size_t stack_depth)
    : job_(facts.Need({.clocks = true, .matching = true})),
      waits_(facts.Get<RankWaits>()),
      useful_(facts.Get<UsefulTime>()),
      activity_(facts.Get<ThreadActivity>()),
      kernels_(facts.Get<CommunicationKernels>()),
      sites_(facts.Get<Sites>(stack_depth)),
      places_(facts, stack_depth) {}

void RankTimes::Begin(const TraceContext& context) {
  captures_ = context.captures;
  const Trace& trace = context.trace;
  RankTotals read{.is_read = true, .host = Name(trace.process.host)};
  if (trace.clock.fit) {
    read.clock_offset = trace.clock.fit->offset;
    read.clock_error = trace.clock.fit->error;
  }
  rank_ = trace.process.rank;
  own_ = &ranks_[rank_];
  own_->Merge(read);
  communicates_on_gpu_ = false;
  is_compared_ = job_.matched && trace.survey.may_have_transfers;
  if (is_compared_) activity_.Demand();
}

void RankTimes::OnPolls(const Polls& polls) {
  own_->communication += polls.total;
  own_->unexplained += polls.total;
}

// NCCL's time is that of its kernels, also of those whose calls are not known.
void RankTimes::OnCommunication(const Communication& communication) {
  const Call& call = communication.call;
  if (mpi::StartsOrStops(call.label->name)) return;
  if (call.label->api == format::Api::kMpi) own_->communication += call.end - call.Start();
}

void RankTimes::OnOperation(const Operation& operation, const Call* launch) {
  const uint64_t time = operation.end - operation.start;
  own_->gpu += time;
  if (kernels_.Has(operation)) {
    own_->communication += time;
    communicates_on_gpu_ = is_compared_;
  } else if (communicates_on_gpu_) {
    const Place& place = sites_.Of(Subject::Of(operation, launch));
    own_->times[ActivityPlace::Of(operation_names_.Of(operation), place)] += time;
  }
}

void RankTimes::End() {
  waits_.ForEach([&](const CallWait& own) { Charge(own); });
  threads_.clear();
  operation_names_ = {};
  if (const auto phase = useful_.MainPhase(); phase && is_compared_) {
    captures_->ForEachPart(phase->start, phase->end, [&](RunTime from, RunTime to) {
      if (from < to) intervals_.Add({{from, to, phase->tid}, &own_->times});
    });
  }
  const auto inputs_of_place = [](const Interval& interval, const Activity& activity) {
    return std::tuple(interval.times, interval.call, interval.call_stack, activity.range,
                      activity.call, activity.stack, activity.is_sampled);
  };
  Recent<decltype(inputs_of_place({}, {})), uint64_t*, 1024> recent;
  activity_.Explain(intervals_, [&](const Interval& interval, const Activity& activity) {
    const bool is_placed_work =
        activity.stack != StackId::kNone &&
        (activity.call == nullptr || activity.call->api != format::Api::kMpi);
    if (interval.call == nullptr && !is_placed_work) return;
    const size_t hash = 31 * Raw(activity.stack) + 7 * Raw(interval.call_stack) +
                        (activity.range.Id() + reinterpret_cast<uintptr_t>(interval.times)) / 16;
    *recent.Get(hash, inputs_of_place(interval, activity), [&] {
      return &(*interval.times)[places_.Of(activity, interval.call, interval.call_stack)];
    }) += activity.end - activity.start;
  });
}

void RankTimes::AddTimeBefore(const CallWait& own, RunTime start, TimeBeforeCalls& totals) {
  if (start >= own.called_at) return;
  uint64_t unrecorded = own.called_at - start;
  captures_->ForEachPart(start, own.called_at, [&](RunTime from, RunTime to) {
    intervals_.Add({{from, to, own.call.tid},
                    &totals.times,
                    own.call.label,
                    own.launch_stack.value_or(own.call.stack)});
    unrecorded -= to - from;
  });
  if (unrecorded != 0) totals.times[ActivityPlace::BetweenCaptures()] += unrecorded;
}

void RankTimes::Charge(const CallWait& own) {
  Thread& thread = threads_[{own.call.tid, own.call.label->api}];
  // Starting and stopping MPI is no communication, but waiting in it is.
  if (mpi::StartsOrStops(own.call.label->name)) own_->communication += own.wait + own.Unexplained();
  own_->communication += own.between_polls;
  own_->unexplained -= own.in_polls;
  const bool is_certain =
      own.awaited_rank && own.wait > job_.clocks.DoubtBetween(rank_, *own.awaited_rank);
  if (own.awaited_rank) {
    RankTotals& awaited = ranks_[*own.awaited_rank];
    own_->wait += own.wait;
    own_->inferred_wait += own.InferredWait();
    (is_certain ? awaited.caused_wait : own_->doubtful_wait) += own.wait;
    if (own.is_notable && own.free_since) {
      Lateness& theirs = awaited.lateness[own.awaited.members];
      ++theirs.early.count;
      theirs.wait += own.wait;
      AddTimeBefore(own, *own.free_since, theirs.early);
      thread.waits.AddTo(theirs.early, own.awaited.in_step, own.awaited.peer);
    }
  }
  if (own.is_late && own.free_since) {
    TimeBeforeCalls& late = own_->lateness[own.waiting.members].late;
    // Sends in a row share the time that led up to them.
    if (thread.late_until <= *own.free_since) {
      ++late.count;
      thread.waits.AddTo(late, own.waiting.in_step, own.waiting.peer);
    }
    AddTimeBefore(own, std::max(thread.late_until, *own.free_since), late);
    thread.late_until = own.called_at;
  }
  if (is_certain && own.is_notable) {
    thread.waits.Add(own.order, *own.awaited_rank, own.wait);
  }
  own_->unexplained += own.Unexplained();
  if (own.unseen_peer && own.Unexplained() != 0) {
    ranks_.try_emplace(*own.unseen_peer);
    thread.waits.Add(own.order, *own.unseen_peer, own.Unexplained());
  }
}

void RankTimes::Merge(Fact& other) {
  for (const auto& [rank, totals] : static_cast<RankTimes&>(other).ranks_)
    ranks_[rank].Merge(totals);
}

std::vector<RankRow> RankTimes::Rows() const {
  const std::map<Rank, uint64_t> root_waits = RootWaits(ranks_);
  const ExtraTimes extra_times(ranks_);
  std::vector<RankRow> rows;
  for (const auto& [rank, totals] : ranks_) {
    const uint64_t root_wait = root_waits.at(rank);
    if (!totals.is_read && totals.caused_wait == 0 && root_wait == 0) continue;
    RankRow& row = rows.emplace_back(RankRow{rank, &totals, root_wait});
    if (totals.is_read && root_wait != 0) row.extra = extra_times.Largest(totals);
    const auto share = useful_.Ranks().find(rank);
    if (share != useful_.Ranks().end()) row.useful = share->second.useful;
  }
  return rows;
}

}  // namespace gpuprof
