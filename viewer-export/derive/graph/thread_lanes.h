// Turns the threads of one trace into lanes: gathers their spans, and finds which thread leads.
#pragma once

#include <map>
#include <set>

#include "viewer-export/derive/graph/lane_sweep.h"
#include "viewer-export/derive/graph/retry_loops.h"

namespace gpuprof {

class ThreadLanes {
 public:
  using OnLaunch = LaneSweep::OnLaunch;

  ThreadLanes(ProcessGraph& graph, CostFinder& costs) : graph_(graph), costs_(costs) {}

  // Takes the members of a ThreadSpan.
  template <typename... Rest>
  [[gnu::always_inline]] void Add(CommonTime start, CommonTime end, Tid tid, ThreadSpan::Kind kind,
                                  const Rest&... rest) {
    if (kind == ThreadSpan::Kind::kRange && tid == own_main_)
      new (ranges_of_main_.Room()) ThreadSpan{start, end, tid, kind, rest...};
    Note(*new (spans_.Room()) ThreadSpan{start, end, tid, kind, rest...}, tid, kind);
  }
  // An await or a post, by the thread of `call`.
  void Add(ThreadSpan::Kind kind, CommonTime time, const Call& call, const Edge& edge,
           uint64_t order = 0) {
    Add(time, time, call.tid, kind, Cost::Form::kPlain, call.label, call.stack, edge, order);
  }
  void Add(ThreadSpan::Kind kind, const Call& call, Cost::Form form) {
    Add(graph_.Common(call.Start()), graph_.Common(call.end), call.tid, kind,
        call.open ? Cost::Form::kOpen : form, call.label, call.stack);
  }

  void Add(const RetryLoop& loop);

  // A file may have only the calls that launch work, and then does not show the host's waits.
  void HasWaitsForGpu() { shows_waits_ = true; }

  // At End. `ancestor` is the process's nearest with a trace, or 0.
  void Write(ThreadStates& states, Pid ancestor, bool has_children, const OnLaunch& on_launch);

 private:
  void Note(const ThreadSpan& span, Tid tid, ThreadSpan::Kind kind);
  void LendRangesToAutograd();

  ProcessGraph& graph_;
  CostFinder& costs_;
  const Tid own_main_ = MainThreadOf(graph_.context.trace.process.pid);
  Sorter<ThreadSpan> spans_;
  Sequence<ThreadSpan> ranges_of_main_;
  std::set<Tid> autograd_threads_;
  bool shows_waits_ = false, has_communicating_helper_ = false;
  std::map<Tid, bool> launches_work_;  // Of each thread with spans: or runs operators.
  std::pair<const Tid, bool>* latest_thread_ = nullptr;
};

}  // namespace gpuprof
