#include "viewer-export/derive/thread_activity.h"

namespace gpuprof {
namespace {

// A sample speaks for time up to this many of its periods away. Any further, and the thread was not
// running its own code, so that it may have been anywhere.
constexpr int64_t kSampleReach = 2;

}  // namespace

void ThreadActivity::OnRange(const Range& range) {
  Add({range.start, range.end, range.first.order, range.annotation.label, range.tid, StackId::kNone,
       Layer::kRange});
}

void ThreadActivity::OnCall(const Call& call) {
  Add({call.Start(), call.end, call.begin.order, call.label, call.tid, call.stack, Layer::kCall});
}

// For NCCL, the times are those of a kernel.
void ThreadActivity::OnCommunication(const Communication& communication) {
  if (communication.call.label->api == format::Api::kMpi) OnCall(communication.call);
}

void ThreadActivity::OnPolls(const Polls& polls) {
  const Call& call = polls.call;
  Add({call.Start(), call.end, 0, call.label, call.tid, call.stack, Layer::kPolling});
}

void ThreadActivity::OnSample(const Sample& sample) {
  if (sample.stack == StackId::kNone) return;
  Add({sample.time, sample.time + std::min(sample.sampled, kMaxDuration / 4), 0, nullptr,
       sample.tid, sample.stack, Layer::kSample,
       sample.state == State::kGc ? State::kGc : State::kNone});
}

void ThreadActivity::End() {
  if (is_demanded_) {
    states_.Moments().ForEach([&](const Moment& moment) {
      // A recorded call is the thread's place even where that had a CPU in it.
      const bool is_os_call = moment.call != nullptr && moment.call->IsWait();
      if (!is_os_call && moment.state != State::kRunnable) return;
      // The CPU time in a call would only split its row.
      const State state = moment.state == State::kKernel ? StateOfWait(*moment.call) : moment.state;
      spans_.Add({moment.start, moment.end, 0, moment.call, moment.tid, moment.stack,
                  Layer::kOffCpu, state});
    });
  }
  spans_.Sort();
}

void ThreadActivity::ForgetTrace() {
  is_demanded_ = false;
  spans_.Clear();
}

void ThreadActivity::OpenSpans::Add(const Span& span) {
  if (spans_.size() >= tidy_at_) {
    std::erase_if(spans_, [&](const Span& earlier) { return earlier.end <= span.start; });
    tidy_at_ = 2 * spans_.size() + 64;
  }
  spans_.push_back(span);
}

const ThreadActivity::Span* ThreadActivity::OpenSpans::At(RunTime time) {
  while (!spans_.empty() && spans_.back().end <= time) spans_.pop_back();
  return spans_.empty() ? nullptr : &spans_.back();
}

void ThreadActivity::Playback::OpenThrough(Tid tid, RunTime time) {
  if (thread_.tid != tid) {
    thread_ = {.tid = tid};
    ranges_.Clear();
  }
  for (; const Span* span = spans_.Front(); spans_.Pop()) {
    if (std::tie(span->tid, span->start) > std::tie(tid, time)) break;
    if (span->tid == tid && span->layer != Layer::kSample && span->end > time) {
      thread_.Of(span->layer).Add(*span);
    }
  }
}

[[gnu::flatten]] Activity ThreadActivity::Playback::Next(Tid tid, RunTime start, RunTime limit) {
  OpenThrough(tid, start);
  const Span* next = spans_.Front();
  if (next != nullptr && next->tid != tid) next = nullptr;
  Activity activity{start, next != nullptr ? std::min(limit, next->start) : limit};
  const Span* range = thread_.Of(Layer::kRange).At(start);
  if (range != nullptr) activity.end = std::min(activity.end, range->end);
  const Label* label = range != nullptr ? range->label : nullptr;
  const auto [name, latest_sample] = ranges_.Get(label != nullptr ? label->index : 0, label, [&] {
    const Name shown = label != nullptr ? names_.Of(label->name) : Name();
    return std::pair(shown, &thread_.latest_samples[shown]);
  });
  activity.range = name;
#pragma GCC unroll 2
  for (const Layer layer : {Layer::kOffCpu, Layer::kCall}) {
    const Span* span = thread_.Of(layer).At(start);
    if (span == nullptr) continue;
    activity.end = std::min(activity.end, span->end);
    if (span->stack != StackId::kNone || activity.stack == StackId::kNone) {
      activity.call = span->label;
      activity.stack = span->stack;
      activity.state = span->state;
    }
  }
  if (activity.stack != StackId::kNone) return activity;
  // Anything may lie between two polls, so they speak only for time that nothing else explains.
  const Span* polls = thread_.Of(Layer::kPolling).At(start);
  if (polls != nullptr) activity.end = std::min(activity.end, polls->end);
  UseSamples(activity, next, *latest_sample);
  if (activity.stack == StackId::kNone && polls != nullptr) {
    activity.call = polls->label;
    activity.stack = polls->stack;
  }
  return activity;
}

// Most stretches are far shorter than a period. Only samples that fell in such stretches may stand
// for them: the nearest in time is more likely to show the thread waiting for a busy GPU.
void ThreadActivity::Playback::UseSamples(Activity& activity, const Span* next, Span& latest) {
  const auto reach = [](const Span& sample) { return kSampleReach * (sample.end - sample.start); };
  if (next != nullptr && next->layer == Layer::kSample && next->start == activity.end) {
    if (activity.end - activity.start > reach(*next)) {
      activity.end = activity.end - reach(*next) / kSampleReach;
      return;
    }
    latest = *next;
  }
  if (latest.stack == StackId::kNone || activity.end - activity.start > reach(latest)) return;
  activity.stack = latest.stack;
  activity.state = latest.state;
  activity.is_sampled = true;
  activity.period = latest.end - latest.start;
  activity.has_own_sample = latest.start == activity.end;
}

}  // namespace gpuprof
