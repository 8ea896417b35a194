// What each thread of a trace was doing at any time, in bounded memory.
//
// Ranges, calls, polls, samples and the moments in which ThreadStates has a thread off the CPU
// become spans, which are sorted along each thread. A
// playback keeps the open spans in layers. At any moment the innermost range names the activity,
// and the highest layer that has a stack places it. Where none has, a nearby sample may.
#pragma once

#include <algorithm>
#include <cstdint>
#include <tuple>
#include <unordered_map>
#include <vector>

#include "viewer-export/base/recent.h"
#include "viewer-export/base/sorter.h"
#include "viewer-export/derive/range_names.h"
#include "viewer-export/derive/thread_states.h"

namespace gpuprof {

// What a thread did throughout a stretch of time.
struct Activity {
  RunTime start, end;
  Name range;                   // The innermost range or operator, if any.
  const Label* call;            // The innermost call or wait, if any.
  StackId stack;                // 0 if nothing shows where the thread was.
  bool is_sampled;              // The stack is a sample's rather than the call's.
  State state = State::kNone;   // If the thread was off the CPU, or collecting garbage.
  int64_t period = 0;           // Of its sample.
  bool has_own_sample = false;  // Rather than an earlier one's stack.
};

// A stretch of a thread's time that is asked about. The asker's own details follow in a subclass.
struct ThreadInterval {
  RunTime start, end;
  Tid tid;

  bool operator<(const ThreadInterval& other) const {
    return std::tie(tid, start) < std::tie(other.tid, other.start);
  }
};

class ThreadActivity final : public TraceFact {
 public:
  static constexpr bool kIsShared = true;

  explicit ThreadActivity(Facts& facts)
      : states_(facts.Get<ThreadStates>()), names_(facts.Get<RangeNames>()) {}

  // Keeps what this trace's threads do, if it is called at Begin.
  void Demand() {
    is_demanded_ = true;
    states_.Demand();
  }

  // At End, calls `visit(interval, activity)`. The activities of an interval come in order and
  // cover it exactly. `intervals` is empty afterwards.
  template <std::derived_from<ThreadInterval> Interval, typename Visit>
  void Explain(Sorter<Interval>& intervals, Visit visit) const;

  void OnRange(const Range& range) override;
  void OnOperator(const TorchOperator& op) override { OnRange(op.range); }
  void OnCall(const Call& call) override;
  void OnCommunication(const Communication& communication) override;
  void OnPolls(const Polls& polls) override;
  void OnQueries(const Polls& queries) override { OnPolls(queries); }
  void OnSample(const Sample& sample) override;
  void End() override;
  void ForgetTrace() override;

 private:
  // In rising order of what they say about a thread's place.
  enum class Layer : uint8_t { kRange, kPolling, kSample, kOffCpu, kCall };
  struct Span {
    RunTime start, end;  // A sample is taken at `start`, and stands for `end - start`.
    uint64_t order;
    const Label* label;
    Tid tid;
    StackId stack;
    Layer layer;
    State state = State::kNone;

    bool operator<(const Span& other) const {
      return std::tie(tid, start, order) < std::tie(other.tid, other.start, other.order);
    }
  };

  // The spans of one layer that have begun. They need not nest.
  class OpenSpans {
   public:
    void Add(const Span& span);
    // The latest to begin of those that last beyond `time`, which must never go back.
    const Span* At(RunTime time);

   private:
    std::vector<Span> spans_;
    size_t tidy_at_ = 64;
  };

  struct ThreadState {
    Tid tid{};
    OpenSpans layers[5];
    // For each range, the latest sample taken during an interval. Without one, it has no stack.
    std::unordered_map<Name, Span> latest_samples;

    OpenSpans& Of(Layer layer) { return layers[static_cast<size_t>(layer)]; }
  };

  class Playback {
   public:
    Playback(const Sorter<Span>& spans, const RangeNames& names)
        : spans_(spans.Read()), names_(names) {}

    // The activity from `start` until it changes, or at most until `limit`. Times on one thread,
    // and threads, must be asked for in rising order.
    Activity Next(Tid tid, RunTime start, RunTime limit);

   private:
    void OpenThrough(Tid tid, RunTime time);
    void UseSamples(Activity& activity, const Span* next, Span& latest);

    Sorter<Span>::Reader spans_;
    const RangeNames& names_;
    ThreadState thread_;
    Recent<const Label*, std::pair<Name, Span*>, 32> ranges_;  // On that thread.
  };

  void Add(const Span& span) {
    if (is_demanded_) spans_.Add(span);
  }

  ThreadStates& states_;
  const RangeNames& names_;
  bool is_demanded_ = false;
  Sorter<Span> spans_;
};

template <std::derived_from<ThreadInterval> Interval, typename Visit>
void ThreadActivity::Explain(Sorter<Interval>& intervals, Visit visit) const {
  intervals.Sort();
  if (intervals.Front() == nullptr) return intervals.Clear();
  Invariant(is_demanded_, "a thread's activity is demanded before it is asked about");
  Playback playback(spans_, names_);
  std::vector<Interval> open;  // All of one thread.
  for (RunTime now{}; !open.empty() || intervals.Front() != nullptr;) {
    const Tid tid = open.empty() ? intervals.Front()->tid : open[0].tid;
    if (open.empty()) now = intervals.Front()->start;
    RunTime limit = RunTime::kMax;
    for (; intervals.Front() != nullptr && intervals.Front()->tid == tid; intervals.Pop()) {
      if (intervals.Front()->start > now) {
        limit = intervals.Front()->start;
        break;
      }
      open.push_back(*intervals.Front());
    }
    for (const Interval& interval : open) limit = std::min(limit, interval.end);
    const Activity activity = playback.Next(tid, now, limit);
    for (const Interval& interval : open) visit(interval, activity);
    now = activity.end;
    std::erase_if(open, [&](const Interval& interval) { return interval.end <= now; });
  }
  intervals.Clear();
}

}  // namespace gpuprof
