#include "viewer-export/derive/graph/thread_lanes.h"

#include <algorithm>

namespace gpuprof {

// To read the span's `tid` and `kind` so soon would stall the processor.
void ThreadLanes::Note(const ThreadSpan& span, Tid tid, ThreadSpan::Kind kind) {
  using enum ThreadSpan::Kind;
  if (tid != own_main_ && span.AwaitsRanks()) has_communicating_helper_ = true;
  if (kind == kOperator && span.label->name.View().starts_with("autograd::engine::"))
    autograd_threads_.insert(tid);
  if (latest_thread_ == nullptr || latest_thread_->first != tid)
    latest_thread_ = &*launches_work_.try_emplace(tid).first;
  latest_thread_->second |= kind == kLaunch || kind == kOperator;
}

void ThreadLanes::Add(const RetryLoop& loop) {
  const CommonTime start = graph_.Common(loop.start), end = graph_.Common(loop.end);
  spans_.Add({start, end, loop.tid, ThreadSpan::Kind::kRetryLoop});
  for (const Tid helper : loop.helpers) {
    Edge edge = graph_.OnHost(Meeting::kThread, helper);
    edge.is_inferred = edge.is_mutual = true;
    spans_.Add({.start = end,
                .end = end,
                .tid = loop.tid,
                .kind = ThreadSpan::Kind::kAwaitThread,
                .edge = edge});
  }
}

// PyTorch runs backward() on threads of its own, while its caller waits.
void ThreadLanes::LendRangesToAutograd() {
  ranges_of_main_.Sort();
  for (const auto& [tid, launches] : launches_work_) {
    const bool is_autograds = autograd_threads_.contains(tid) ||
                              graph_.context.names.OfThread(tid).View().starts_with("pt_autograd");
    if (!is_autograds || tid == own_main_) continue;
    ranges_of_main_.ForEach([&, own = tid](ThreadSpan range) {
      range.tid = own;
      spans_.Add(range);
    });
  }
}

void ThreadLanes::Write(ThreadStates& states, Pid ancestor, bool has_children,
                        const OnLaunch& on_launch) {
  LendRangesToAutograd();
  spans_.Sort();
  ShortGaps gaps(graph_, costs_, states.Witnesses(), spans_);
  ThreadTeam team{states,   gaps,         own_main_, states.Busiest(),
                  ancestor, has_children, false,     !shows_waits_};
  // Other tools may have seen nothing of the main thread, or number it otherwise.
  if (!launches_work_.contains(own_main_) && !states.RoleOf(own_main_).is_seen) {
    const auto first =
        std::ranges::max_element(launches_work_, {}, [](auto& t) { return t.second; });
    team.main = team.busiest = first != launches_work_.end() ? first->first : team.busiest;
  }
  // The thread that feeds the GPU leads, however little CPU time that takes.
  const bool main_launches = launches_work_.contains(team.main) && launches_work_[team.main];
  if (main_launches) team.busiest = team.main;
  team.has_helpers = std::ranges::any_of(launches_work_,
                                         [&](auto& t) { return t.second && t.first != team.main; });
  // Where a thread's own waits are recorded, they tell whether it waited for that helper.
  team.has_helpers |= has_communicating_helper_ && !states.RoleOf(team.main).is_seen;

  team.main_leads = states.RoleOf(own_main_).leads;

  std::optional<LaneSweep> sweep;
  bool has_main = false;
  const auto begin = [&](Tid tid, CommonTime start) {
    ThreadStates::Role role = states.RoleOf(tid);
    role.leads = tid == team.main ? team.main_leads : role.leads && !main_launches;
    has_main |= tid == team.main;
    sweep.emplace(graph_, costs_, spans_, team, role, tid, start, on_launch);
  };
  const auto finish_before = [&](std::optional<Tid> tid) {
    if (sweep) sweep->Finish();
    while (spans_.Front() != nullptr && (!tid || spans_.Front()->tid < *tid)) {
      begin(spans_.Front()->tid, CommonTime::kMax);
      sweep->Finish();  // NOLINT(bugprone-unchecked-optional-access)
    }
  };
  states.ForEach([&](const ThreadMoment& moment) {
    if (!sweep || sweep->Thread() != moment.tid) {
      finish_before(moment.tid);
      begin(moment.tid, graph_.Common(moment.start));
    }
    sweep->Add(moment);  // NOLINT(bugprone-unchecked-optional-access)
  });
  finish_before(std::nullopt);
  if (has_main) return;
  begin(team.main, CommonTime::kMax);
  sweep->Finish();  // NOLINT(bugprone-unchecked-optional-access)
}

}  // namespace gpuprof
