// Turns the threads of one trace into lanes.
//
// Ranges, calls, posts and awaits are sorted along each thread, and laid over its moments. A call
// has one cost from its start to its end. Outside calls, the moment gives the state and the stack.
// Where no moment does, the thread is *silent*, and may be working or waiting.
#pragma once

#include <functional>
#include <map>
#include <set>

#include "viewer-export/derive/graph/cost_finder.h"
#include "viewer-export/derive/graph/process_graph.h"
#include "viewer-export/derive/graph/short_gaps.h"
#include "viewer-export/derive/thread_states.h"

namespace gpuprof {

struct ThreadSpan {
  // In the order in which those of one time are taken.
  enum class Kind : uint8_t {
    kAwait,
    kAwaitRank,
    kLaunch,  // It posts, and its operation is told in which ranges it was made.
    kPost,
    kRange,
    kOperator,
    kShare,     // Of a short gap. `order` is its targets.
    kLateRank,  // The part of a call until the rank that it waited for came.
    kUnmatchedCall,
    kWaitingCall,
    kSpin,  // Queries of the GPU with nothing between them.
    kCall,
  };

  CommonTime start, end;
  Tid tid;
  Kind kind;
  Cost::Form form = Cost::Form::kPlain;
  const Label* label = nullptr;
  StackId stack{};
  Edge edge{};
  uint64_t order = 0;  // Of a range, or the number of a launch's operation.

  [[gnu::always_inline]] bool operator<(const ThreadSpan& other) const {
    if (tid != other.tid) return tid < other.tid;
    if (start != other.start) return start < other.start;
    return std::tie(kind, other.end, order) < std::tie(other.kind, end, other.order);
  }
};

class ThreadLanes {
 public:
  using OnLaunch = std::function<void(uint64_t operation, Nesting nesting)>;

  ThreadLanes(ProcessGraph& graph, CostFinder& costs) : graph_(graph), costs_(costs) {}

  void Add(const ThreadSpan& span);
  // An await or a post, by the thread of `call`.
  void Add(ThreadSpan::Kind kind, CommonTime time, const Call& call, const Edge& edge,
           uint64_t order = 0) {
    Add({time, time, call.tid, kind, {}, call.label, call.stack, edge, order});
  }
  void Add(ThreadSpan::Kind kind, const Call& call, Cost::Form form) {
    Add({graph_.Common(call.Start()), graph_.Common(call.end), call.tid, kind,
         call.open ? Cost::Form::kOpen : form, call.label, call.stack});
  }

  void Add(const Sample& sample) {
    if (!costs_.HasTargets() || sample.sampled <= 0) return;
    gaps_.AddSample(sample.tid, graph_.Common(sample.time), sample.sampled, sample.stack);
  }

  // A file may have only the calls that launch work, and then does not show the host's waits.
  void HasWaitsForGpu() { shows_waits_ = true; }

  // At End. `ancestor` is the process's nearest with a trace, or 0.
  void Write(ThreadStates& states, Pid ancestor, const OnLaunch& on_launch);

 private:
  struct ThreadTeam;
  class Sweep;

  void LendRangesToAutograd();

  ProcessGraph& graph_;
  CostFinder& costs_;
  Sorter<ThreadSpan> spans_;
  ShortGaps gaps_;
  Sequence<ThreadSpan> ranges_of_main_;
  std::set<Tid> autograd_threads_;
  bool shows_waits_ = false;
  std::map<Tid, bool> launches_work_;  // Of each thread with spans: or runs operators.
};

}  // namespace gpuprof
