// Follows one thread, and writes its lane.
//
// Ranges, calls, posts and awaits are sorted along each thread, and laid over its moments. A call
// has one cost from its start to its end. Outside calls, the moment gives the state and the stack.
// Where no moment does, the thread is *silent*, and may be working or waiting.
#pragma once

#include <functional>

#include "viewer-export/derive/graph/cost_finder.h"
#include "viewer-export/derive/graph/process_graph.h"
#include "viewer-export/derive/graph/short_gaps.h"
#include "viewer-export/derive/thread_states.h"

namespace gpuprof {

// What the threads of a process have in common.
struct ThreadTeam {
  ThreadStates& states;
  ShortGaps& gaps;
  Tid main;     // It lasts as long as the process.
  Tid busiest;  // Another than `main`, if that only looks on.
  Pid ancestor;
  bool has_children, has_helpers, hides_waits;
  bool main_leads = true;  // Or else the whole process is a helper.
};

class LaneSweep {
 public:
  using OnLaunch = std::function<void(uint64_t operation, Nesting nesting)>;

  LaneSweep(ProcessGraph& graph, CostFinder& costs, Sorter<ThreadSpan>& spans,
            const ThreadTeam& team, ThreadStates::Role role, Tid tid, CommonTime start,
            const OnLaunch& on_launch);

  void Add(const ThreadMoment& moment);
  void Finish();
  Tid Thread() const { return tid_; }

 private:
  struct OpenRange {
    constexpr OpenRange(const ThreadSpan& its_span, Nesting its_nesting, CommonTime its_first_end,
                        StackId its_stack, bool in_operator)
        : span(its_span),
          nesting(its_nesting),
          first_end(its_first_end),
          stack(its_stack),
          is_in_operator(in_operator) {}

    ThreadSpan span;
    Nesting nesting;
    CommonTime first_end;  // Of it and those around it.
    StackId stack;         // Of the innermost operator.
    bool is_in_operator;
  };

  const ThreadSpan* Next() {
    const ThreadSpan* next = spans_.Front();
    return next != nullptr && next->tid == tid_ ? next : nullptr;
  }
  Edge EdgeTo(Tid tid) const { return graph_.OnHost(Meeting::kThread, tid); }
  Nesting NestingNow() const { return ranges_.empty() ? Nesting::kNone : ranges_.back().nesting; }
  bool IsSilent() const {
    return !call_ && (moment_ == nullptr || moment_->state == State::kUnknown) &&
           (ranges_.empty() || !ranges_.back().is_in_operator);
  }

  void NextCapture();
  void AdvanceTo(CommonTime time);
  void Take(const ThreadSpan& span);
  void Open(const ThreadSpan& range);
  void CloseRanges();
  void OpenCall(const ThreadSpan& call);
  void OpenRetryLoop(const ThreadSpan& loop);
  void CloseCall();
  Stretch StretchOf(const ThreadSpan& call);
  Stretch StretchOutsideCalls(const ThreadMoment* seen);
  // It may bring `until` forward.
  Stretch ShareOfGap(CommonTime& until);
  bool Contends(const ThreadMoment& moment);
  bool AwaitsOthers(const ThreadMoment& moment);
  bool AwaitsWork(const ThreadMoment& moment) const;  // Whether or not it has a waker.
  bool AwaitWaker(const ThreadMoment& moment);
  void AwaitExit();
  void EndWait(const ThreadMoment& moment);
  void InferWaker();
  void AwaitIfSeen(Meeting meeting) {
    graph_.awaits_gpu_work |= meeting == Meeting::kGpuWork;
    Edge edge = graph_.OfProcess(meeting);
    edge.is_inferred = edge.if_seen = true;
    writer_.Await(now_, edge);
  }

  ProcessGraph& graph_;
  CostFinder& costs_;
  Sorter<ThreadSpan>& spans_;
  const ThreadTeam& team_;
  const OnLaunch& on_launch_;
  const ThreadStates::Role role_;
  const Tid tid_;
  const uint32_t lane_;
  LaneWriter writer_;
  CommonTime now_;
  std::span<const Captures::Span> captures_;  // Those after the next.
  CommonTime capture_begin_ = CommonTime::kMin, capture_end_ = CommonTime::kMin;

  std::vector<OpenRange> ranges_;
  std::optional<ThreadSpan> call_, late_rank_;
  Stretch call_stretch_, late_stretch_;
  Nesting call_nesting_{};  // Of the latest call.
  const ThreadMoment* moment_ = nullptr;
  RunTime moments_end_ = RunTime::kMin;
  StackId own_stack_{};  // Of the latest sample outside CUDA.
  bool has_launched_ = false;
  int naps_ = 0, gil_waits_ = 0;
  std::pair<CommonTime, CommonTime> last_naps_{};  // A flag may be set just too late for one.
  int64_t waited_ = 0, worked_ = 0, worked_between_waits_ = 0;
};

}  // namespace gpuprof
