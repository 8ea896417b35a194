#include "viewer-export/derive/host_calls.h"

#include <map>
#include <optional>
#include <unordered_set>

namespace gpuprof::advice {
namespace {

using format::Direction;
using format::Memory;
using format::Role;

constexpr uint64_t kLargestScalar = 64;
constexpr int64_t kAtOnce = 50'000;

// For how much of a step's time `work` ran after all earlier work had ended.
int64_t TimeAlone(const Work& work, const Step& step) {
  if (work.label == nullptr) return 0;
  const int64_t from = std::max({work.start, work.earlier_end, step.begin.time});
  return std::max<int64_t>(std::min(work.end, step.end) - from, 0);
}

// A copy that takes longer to begin than staging it could was queued behind other work, even if
// the trace shows none.
Step WithoutQueueing(Step step) {
  if (!step.IsCopy()) return step;
  constexpr int64_t kSetUp = 50'000;
  const auto staging =
      static_cast<int64_t>(std::min<uint64_t>(step.work.bytes, kMaxTime));  // 1 GB/s
  const int64_t after_start = std::max<int64_t>(step.end - step.work.start, 0);
  step.exposed = std::min(step.exposed, kSetUp + staging + after_start);
  return step;
}

// Frameworks make a blocking copy out of an asynchronous one and a stream synchronisation. This
// joins the two, unless the wait ends a series of copies and so belongs to them all.
class CopyJoiner {
 public:
  explicit CopyJoiner(std::function<void(const Step&)> output) : output_(std::move(output)) {}

  void Add(const Step& step) {
    Thread& thread = threads_[step.begin.thread];
    if (std::optional<Step> copy = std::exchange(thread.held, std::nullopt)) {
      const bool joins =
          step.NameHas("StreamSynchronize") && step.begin.time - copy->end <= kAtOnce;
      if (joins) {
        copy->exposed += step.exposed + TimeAlone(copy->work, step);
        copy->end = step.end;
        copy->is_blocking_copy = true;
        thread.follows_copy = false;
      }
      output_(*copy);
      if (joins) return;
    }
    const bool may_join = step.IsCopy() && step.work.touches_host && !step.is_blocking_copy;
    if (!std::exchange(thread.follows_copy, may_join) && may_join) {
      thread.held = step;
    } else {
      output_(step);
    }
  }

  void Finish() {
    for (const auto& [id, thread] : threads_) {
      if (thread.held) output_(*thread.held);
    }
  }

 private:
  struct Thread {
    std::optional<Step> held;
    bool follows_copy = false;
  };

  std::function<void(const Step&)> output_;
  std::map<uint64_t, Thread> threads_;
};

}  // namespace

bool Step::IsWorthPinning() const {
  return (IsUpload() || IsDownload()) && work.bytes > kLargestScalar &&
         (work.label->source_memory == Memory::kPageable ||
          work.label->target_memory == Memory::kPageable);
}

Steps::Steps(const TraceContext& trace) : sites_({}, {}), gpus_(trace) { sites_.Begin(trace); }

// Calls that start GPU work are added later, together with it.
void Steps::AddCall(const Call& call) {
  const Role role = call.label->role;
  if (role == Role::kWait) waited_.insert(call.begin.thread);
  const std::string_view name = call.label->name.View();
  if (role == Role::kWait || role == Role::kAllocate || role == Role::kFree ||
      role == Role::kHostLaunch || name.find("EventRecord") != std::string_view::npos ||
      name.ends_with("EventElapsedTime")) {
    Add(call, {});
  }
}

void Steps::AddMpiCall(const Call& call) {
  if (!waited_.empty() && waited_.erase(call.begin.thread) != 0) Add(call, {});
}

void Steps::AddOperation(const Operation& operation, const Call* launch) {
  if (!std::exchange(has_work_, true)) {
    first_start_ = operation.start;
    busy_ = {operation.start, operation.start};
  }
  if (const SharedGpu* gpu = gpus_.Of(operation.label->device).shared;
      gpu != nullptr && !shared_.contains(gpu)) {
    SharedGpu::Cursor cursor(*gpu);
    const size_t latest = std::max<size_t>(cursor.CountBefore(operation.start), 1) - 1;
    shared_.emplace(gpu, Shared{std::move(cursor), latest});
  }
  AddSharedBefore(operation.start);

  const Direction direction = operation.label->direction;
  const Work work{.label = operation.label,
                  .start = operation.start,
                  .end = operation.end,
                  .earlier_end = busy_.end,
                  .bytes = operation.bytes,
                  .count = operation.copies,
                  .touches_host = operation.kind == format::Kind::kMemcpy &&
                                  direction != Direction::kDeviceToDevice &&
                                  direction != Direction::kPeerToPeer};
  if (launch != nullptr) Add(*launch, work);
  AddBusy(operation.start, operation.end);
  last_end_ = std::max(last_end_, operation.end);
}

void Steps::AddBusy(int64_t start, int64_t end) {
  if (start > busy_.end) {
    busy_periods_.Add(busy_);
    busy_.start = start;
  }
  busy_.end = std::max(busy_.end, end);
}

// A GPU that runs another process's work is not waiting for this one.
void Steps::AddSharedBefore(int64_t time) {
  while (true) {
    Shared* earliest = nullptr;
    SharedGpu::Period period{.start = time};
    for (auto& [gpu, shared] : shared_) {
      const SharedGpu::Period* next = shared.cursor.At(shared.next);
      if (next == nullptr || next->start >= period.start) continue;
      earliest = &shared;
      period = *next;
    }
    if (earliest == nullptr) return;
    ++earliest->next;
    AddBusy(period.start, period.end);
  }
}

void Steps::Add(const Call& call, const Work& work) {
  if (call.open || call.result != 0 || call.label->captured) return;
  Step step{.call = call.label,
            .site = sites_.SiteOf(Subject::Of(call)),
            .begin = call.begin,
            .end = call.end,
            .work = work};
  step.exposed = TimeAlone(work, step);
  step.is_blocking_copy = step.IsCopy() && work.touches_host && !step.NameHas("Async");
  steps_.Add(step);
  last_step_end_ = std::max(last_step_end_, step.end);
}

// A call has an entry for each of its operations.
Step Steps::TakeStep() {
  Step step = *steps_.Front();
  for (steps_.Pop(); const Step* same = steps_.Front(); steps_.Pop()) {
    if (same->begin != step.begin) break;
    step.exposed += same->exposed;
    step.work.bytes += same->work.bytes;
    step.work.count += same->work.count;
    step.work.touches_host |= same->work.touches_host;
  }
  return step;
}

// The idle time since the first operation began. `time` must never decrease.
int64_t Steps::IdleUntil(int64_t time) {
  const Interval* period = busy_periods_.Front();
  for (; period != nullptr && period->end <= time; period = busy_periods_.Front()) {
    past_busy_ += period->end - period->start;
    busy_periods_.Pop();
  }
  const int64_t idle_end = period == nullptr ? time : std::min(time, period->start);
  return std::max<int64_t>(idle_end - first_start_, 0) - past_busy_;
}

void Steps::Deliver(const std::function<void(const Step&)>& output) {
  AddSharedBefore(last_step_end_);
  if (has_work_) busy_periods_.Add(busy_);
  busy_periods_.Sort();
  steps_.Sort();

  CopyJoiner joiner([&](const Step& step) { output(WithoutQueueing(step)); });
  std::unordered_set<Name> called;
  std::multimap<int64_t, Step> running;  // By end. A thread has one at most.
  const auto end_through = [&](int64_t time) {
    for (; !running.empty() && running.begin()->first <= time; running.erase(running.begin())) {
      Step& step = running.begin()->second;
      step.exposed += IdleUntil(step.end);
      if (called.insert(step.call->name).second) step.exposed = 0;
      joiner.Add(step);
    }
  };
  while (steps_.Front() != nullptr) {
    Step step = TakeStep();
    end_through(step.begin.time);
    step.exposed -= IdleUntil(step.begin.time);
    running.emplace(step.end, step);
  }
  end_through(INT64_MAX);
  joiner.Finish();
}

}  // namespace gpuprof::advice
