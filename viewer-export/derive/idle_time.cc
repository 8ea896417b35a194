#include "viewer-export/derive/idle_time.h"

#include <tuple>

#include "viewer-export/base/recent.h"
#include "viewer-export/derive/step_times.h"

namespace gpuprof {
namespace {

// A gap has no size or shape, and its place is not simply that of its operation.
RowOptions GroupOptions(RowOptions options) {
  options.by_peer = options.by_communicator = options.by_module = false;
  options = options.WithoutRanges();
  options.by_size = options.by_shape = options.by_site = false;
  options.stack_depth = 0;
  return options;
}

}  // namespace

IdleTime::IdleTime(Facts& facts, const RowOptions& options)
    : is_filled_by_others_(GpuScope::OfRows(options).with_other_processes),
      lane_gaps_(facts.Get<GpuGaps>(GpuScope::OfRows(options))),
      stream_gaps_(
          facts.Get<GpuGaps>(GpuScope{.by_process = true, .by_gpu = true, .by_stream = true})),
      coverage_(facts.Get<GpuCoverage>(GpuScope::OfRows(options))),
      threads_(facts.Get<ThreadActivity>()),
      grouping_(facts.Get<Grouping>(GroupOptions(options))),
      steps_(options.by_step ? &facts.Get<StepTimes>() : nullptr),
      sites_(facts.Get<Sites>(options.stack_depth)),
      places_(facts, options.stack_depth) {
  facts.Need({.gpu_work = true});
}

void IdleTime::Begin(const TraceContext& context) {
  if (context.trace.survey.may_have_gpu_work) threads_.Demand();
  pid_ = context.trace.process.pid;
  captures_ = context.captures;
  causes_ = {};
  operation_names_ = {};
}

void IdleTime::OnOperation(const Operation& operation, const Call* launch) {
  const GpuGaps::Latest& latest = lane_gaps_.OfLatest();
  GpuGap gap = latest.gap;
  // The time before the first work of a shared GPU is nobody's gap.
  const bool opens_shared_gpu =
      is_filled_by_others_ && latest.gpu->shared != nullptr && gap.start == RunTime::kEarliest;
  if (latest.is_other_ranks || opens_shared_gpu) gap.start = std::max(gap.start, gap.end);
  for (GapPart part : causes_.Add(gap, stream_gaps_.OfLatest().gap.start, operation, launch)) {
    if (part.Empty()) continue;
    const auto add = [&](uint64_t /*step*/, RunTime start, RunTime end) {
      part.start = start;
      part.end = end;
      AddPart(latest.lane, part, operation, launch);
    };
    captures_->ForEachPart(part.start, part.end, [&](RunTime start, RunTime end) {
      steps_ != nullptr ? steps_->SplitOnGpu(start, end, add) : add(0, start, end);
    });
  }
}

void IdleTime::AddPart(const GpuLane& lane, const GapPart& part, const Operation& operation,
                       const Call* launch) {
  if (launch == nullptr) {
    IdleKey key = KeyOfLaunch(part.cause, operation.label, nullptr, part.start);
    key.place = ActivityPlace::Of({}, sites_.OfLaunch(nullptr));
    return placed_.Add({lane, pid_, RowOf(key), operation.start, part.start, part.end});
  }
  IdleKey::WaitedFor waited_for;
  if (part.cause == IdleCause::kStreamWait) {
    const Label& label = *part.awaited.label;
    waited_for = {
        operation_names_.Of({.label = &label, .kind = part.awaited.kind}), label.StreamOrDefault(),
        label.device != operation.label->device ? std::optional(label.device) : std::nullopt,
        part.is_inferred};
  }
  const ThreadInterval interval =
      part.cause == IdleCause::kHost
          ? ThreadInterval{part.start, part.end, launch->tid}
          : ThreadInterval{launch->Start(), launch->Start() + 1, launch->tid};
  new (unplaced_.Room())
      Unplaced{interval,        lane,       part.cause,      part.start,    part.end,
               operation.start, waited_for, operation.label, launch->label, launch->stack};
}

IdleKey IdleTime::KeyOfLaunch(IdleCause cause, const Label* operation, const Call* launch,
                              RunTime time) {
  const Operation waiting{.label = operation, .kind = format::Kind::kKernel};
  Subject subject = Subject::Of(waiting, launch);
  subject.time = time;
  RowKey row = grouping_.KeyOf({}, subject);
  row.step = StepAt(time);
  return {row, cause};
}

uint64_t IdleTime::StepAt(RunTime time) const {
  return steps_ != nullptr ? steps_->AtOnGpu(time) : RowKey::kNone;
}

// The time before a graph's node belongs to the line that launched it, not that which captured it.
IdleKey IdleTime::KeyOf(const Unplaced& part, const Activity& activity) {
  const Call launch{.label = part.launch, .tid = part.tid, .stack = part.launch_stack};
  IdleKey key = KeyOfLaunch(part.cause, part.operation, &launch, part.part_start);
  if (part.cause != IdleCause::kHost) {
    key.place = ActivityPlace::Of(activity.range.Empty() ? launch.label->name : activity.range,
                                  sites_.OfLaunch(&launch));
    key.waited_for = part.waited_for;
    return key;
  }
  key.place = places_.Of(activity, launch.label, launch.stack);
  key.state = activity.state;
  if (activity.call != nullptr) {
    key.call = activity.call->name;
    key.is_in_mpi = activity.call->api == format::Api::kMpi;
  }
  return key;
}

uint32_t IdleTime::RowOf(const IdleKey& key) {
  const auto [found, is_new] = row_numbers_.try_emplace(key, rows_.size());
  if (is_new) rows_.push_back({key});
  return found->second;
}

void IdleTime::End() {
  const auto inputs_of_key = [&](const Unplaced& part, const Activity& activity) {
    return std::tuple(part.operation, part.launch, part.launch_stack, part.tid, part.cause,
                      part.waited_for, activity.range, activity.call, activity.stack,
                      activity.is_sampled, activity.state, StepAt(part.part_start));
  };
  Recent<decltype(inputs_of_key({}, {})), uint32_t> recent;
  threads_.Explain(unplaced_, [&](const Unplaced& part, const Activity& activity) {
    const bool is_host = part.cause == IdleCause::kHost;
    const size_t hash = 31 * Raw(part.launch_stack) + 7 * Raw(activity.stack) +
                        activity.range.Id() / 16 + 101 * Raw(part.cause);
    const uint32_t row = recent.Get(hash, inputs_of_key(part, activity),
                                    [&] { return RowOf(KeyOf(part, activity)); });
    placed_.Add({part.lane, pid_, row, part.gap_end, is_host ? activity.start : part.part_start,
                 is_host ? activity.end : part.part_end});
  });
}

void IdleTime::EndRank() {
  struct InGap {
    uint64_t gap = 0, time = 0;
  };
  std::vector<InGap> latest(rows_.size());  // By row, so that each counts a gap once.
  uint64_t gaps = 0;
  placed_.Sort();
  coverage_.ForEachGap([&](const GpuCoverage::Gap& gap) {
    const auto this_gap = std::tie(gap.end, gap.ended_by);
    for (++gaps; const Placed* part = placed_.Front(); placed_.Pop()) {
      const auto order = part->lane != gap.lane ? part->lane <=> gap.lane
                                                : std::tie(part->gap_end, part->pid) <=> this_gap;
      if (order > 0) return;
      if (order < 0 || part->end <= gap.start) continue;
      IdleRow& row = rows_[part->row];
      InGap& own = latest[part->row];
      if (own.gap != gaps) {
        ++row.gaps;
        own = {gaps};
      }
      const uint64_t time = part->end - std::max(part->start, gap.start);
      row.time += time;
      row.longest = std::max(row.longest, own.time += time);
    }
  });
  placed_.Clear();
}

void IdleTime::Merge(Fact& other) {
  auto& theirs = static_cast<IdleTime&>(other);
  std::vector<uint32_t> our_rows;
  for (const IdleRow& their : theirs.rows_) {
    IdleRow& row = rows_[our_rows.emplace_back(RowOf(their.key))];
    row.gaps += their.gaps;
    row.time += their.time;
    row.longest = std::max(row.longest, their.longest);
  }
  theirs.placed_.Drain([&](Placed part) {
    part.row = our_rows[part.row];
    placed_.Add(part);
  });
}

}  // namespace gpuprof
