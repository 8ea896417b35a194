#include "viewer-export/derive/gpu_coverage.h"

#include "viewer-export/symbols/operation_names.h"

namespace gpuprof {
namespace {

using enum GpuState;

// Gives `visit` the work of others within a stretch, and the rest of it as `state`.
void SplitByOthers(SharedGpu::Cursor* others, GpuState state, RunTime start, RunTime end,
                   const auto& visit) {
  if (others != nullptr && start < end) {
    for (others->Seek(start); const SharedGpu::Period* period = others->Front(); others->Pop()) {
      if (period->start >= end) break;
      const RunTime from = std::max(period->start, start), to = std::min(period->end, end);
      if (from >= to) continue;
      visit(state, start, from);
      visit(kOtherRanks, from, to);
      start = to;
    }
  }
  visit(state, start, end);
}

// Only that part of a gap is idle which was recorded, and which no lost launch puts in doubt.
void SplitGap(const GpuGap& gap, const Captures& captures, SharedGpu::Cursor* others,
              const auto& visit) {
  RunTime recorded_until = gap.start;
  captures.ForEachPart(gap.start, gap.end, [&](RunTime start, RunTime end) {
    visit(kBetweenCaptures, std::exchange(recorded_until, end), start);
    const RunTime doubt = std::clamp(gap.in_doubt_from, start, end);
    SplitByOthers(others, kIdle, start, doubt, visit);
    SplitByOthers(others, kUnreported, doubt, end, visit);
  });
  visit(kBetweenCaptures, recorded_until, gap.end);
}

void IgnoreGap(const GpuCoverage::Gap& /*gap*/) {}

}  // namespace

GpuCoverage::GpuCoverage(Facts& facts, GpuScope scope)
    : scope_(scope),
      gaps_(facts.Get<GpuGaps>(scope)),
      communication_(facts.Get<CommunicationKernels>()) {}

void GpuCoverage::Begin(const TraceContext& context) {
  rank_ = context.trace.process.rank;
  context_ = &context;
  captures_.push_back(context.captures);
}

void GpuCoverage::OnOperation(const Operation& operation, const Call* /*launch*/) {
  const GpuGaps::Latest& latest = gaps_.OfLatest();
  if (latest.is_first) gpus_.try_emplace(latest.gpu->id, *latest.gpu);
  const GpuState state = IsCopyOrMemset(operation)       ? kCopy
                         : communication_.Has(operation) ? kCommunication
                                                         : kCompute;
  work_.Add({latest.lane, context_->trace.process.pid, state,
             context_->GpuFrom(operation.label->device), latest.gap.in_doubt_from, operation.start,
             operation.end, captures_.back().get()});
}

const SharedGpu* GpuCoverage::OthersIn(const GpuLane& lane) const {
  return scope_.with_other_processes ? gpus_.at(lane.gpu.id).shared : nullptr;
}

// It gives empty stretches too, so that `visit` sees every lane.
template <typename Visit, typename VisitGap>
void GpuCoverage::Sweep(Visit visit, const VisitGap& visit_gap) const {
  for (auto reader = work_.Read(); reader.Front() != nullptr;) {
    const GpuLane lane = reader.Front()->lane;
    const auto in_lane = [&](GpuState state, RunTime start, RunTime end) {
      visit(lane, state, start, end);
    };
    const SharedGpu* shared = OthersIn(lane);
    const auto others = shared != nullptr ? std::make_unique<SharedGpu::Cursor>(*shared) : nullptr;
    std::array<Coverage, Raw(kBusy) + 1> covered;
    const Coverage& busy = covered[Raw(kBusy)];
    for (; const Work* work = reader.Front(); reader.Pop()) {
      if (work->lane != lane) break;
      if (busy.Empty() && shared != nullptr)
        visit_gap({lane, work->pid, RunTime::kEarliest, work->start});
      if (const RunTime free = std::max(busy.until, work->gpu_from);
          !busy.Empty() && free < work->start) {
        visit_gap({lane, work->pid, free, work->start});
        SplitGap({free, work->in_doubt_from, work->start}, *work->captures, others.get(), in_lane);
      }
      const auto cover = [&](GpuState state) {
        in_lane(state, covered[Raw(state)].Add(work->start, work->end), work->end);
      };
      cover(work->state);
      if (work->state != kCopy) cover(kKernel);
      cover(kBusy);
    }
  }
}

void GpuCoverage::ForEachStretch(
    const std::function<void(Rank, const GpuLane&, GpuState, RunTime, RunTime)>& visit) const {
  Sweep(
      [&](const GpuLane& lane, GpuState state, RunTime start, RunTime end) {
        if (start < end) visit(rank_, lane, state, start, end);
      },
      IgnoreGap);
}

void GpuCoverage::ForEachGap(const std::function<void(const Gap&)>& visit) const {
  Sweep([](auto&&...) {}, visit);
}

void GpuCoverage::EndRank() {
  work_.Sort();
  LaneTimes* times = nullptr;
  Sweep(
      [&](const GpuLane& lane, GpuState state, RunTime start, RunTime end) {
        if (times == nullptr || times->lane != lane) {
          times = &lanes_.emplace_back(LaneTimes{rank_, lane, gpus_.at(lane.gpu.id).uuid});
          if (const SharedGpu* all = OthersIn(lane)) {
            times->shared = {all->Span(), all->Busy(), all->Ranks()};
          }
        }
        times->times[Raw(state)] += end - start;
      },
      IgnoreGap);
}

void GpuCoverage::ForgetRank() {
  work_.Clear();
  gpus_.clear();
  captures_.clear();
}

void GpuCoverage::Merge(Fact& other) {
  auto& theirs = static_cast<GpuCoverage&>(other);
  theirs.work_.Drain([&](const Work& work) { work_.Add(work); });
  gpus_.merge(theirs.gpus_);
  captures_.insert(captures_.end(), theirs.captures_.begin(), theirs.captures_.end());
  lanes_.insert(lanes_.end(), theirs.lanes_.begin(), theirs.lanes_.end());
}

std::vector<LaneTimes> GpuCoverage::Lanes() const {
  std::vector<LaneTimes> lanes = lanes_;
  std::ranges::sort(lanes, {}, [](const LaneTimes& t) { return std::tie(t.rank, t.lane); });
  return lanes;
}

}  // namespace gpuprof
