#include "viewer-export/derive/host_calls.h"

#include <map>
#include <optional>
#include <unordered_set>

namespace gpuprof {
namespace {

using format::Direction;
using format::Memory;
using format::Role;

constexpr uint64_t kLargestScalar = 64;
constexpr int64_t kAtOnce = 50'000;

// For how much of a call's time `work` ran after all earlier work had ended.
int64_t TimeAlone(const CallWork& work, const HostCall& call) {
  if (work.label == nullptr) return 0;
  const RunTime from = std::max({work.start, work.earlier_end, call.begin.time});
  return std::max<int64_t>(std::min(work.end, call.end) - from, 0);
}

// A copy that takes longer to begin than staging it could was queued behind other work, even if
// the trace shows none.
HostCall WithoutQueueing(HostCall call) {
  if (!call.IsCopy()) return call;
  constexpr int64_t kSetUp = 50'000;
  const auto staging =
      static_cast<int64_t>(std::min<uint64_t>(call.work.bytes, kMaxDuration));  // 1 GB/s
  const int64_t after_start = std::max<int64_t>(call.end - call.work.start, 0);
  call.exposed = std::min(call.exposed, kSetUp + staging + after_start);
  return call;
}

// Frameworks make a blocking copy out of an asynchronous one and a stream synchronisation. This
// joins the two, unless the wait ends a series of copies and so belongs to them all.
class CopyJoiner {
 public:
  explicit CopyJoiner(std::function<void(const HostCall&)> output) : output_(std::move(output)) {}

  void Add(const HostCall& call) {
    Thread& thread = threads_[call.begin.thread];
    if (std::optional<HostCall> copy = std::exchange(thread.held, std::nullopt)) {
      const bool joins =
          cuda::SynchronisesStream(*call.label) && call.begin.time - copy->end <= kAtOnce;
      if (joins) {
        copy->exposed += call.exposed + TimeAlone(copy->work, call);
        copy->end = call.end;
        copy->is_blocking_copy = true;
        thread.follows_copy = false;
      }
      output_(*copy);
      if (joins) return;
    }
    const bool may_join = call.IsCopy() && call.work.touches_host && !call.is_blocking_copy;
    if (!std::exchange(thread.follows_copy, may_join) && may_join) {
      thread.held = call;
    } else {
      output_(call);
    }
  }

  void Finish() {
    for (const auto& [id, thread] : threads_) {
      if (thread.held) output_(*thread.held);
    }
  }

 private:
  struct Thread {
    std::optional<HostCall> held;
    bool follows_copy = false;
  };

  std::function<void(const HostCall&)> output_;
  std::map<ThreadSerial, Thread> threads_;
};

}  // namespace

bool HostCall::IsWorthPinning() const {
  return (IsUpload() || IsDownload()) && work.bytes > kLargestScalar &&
         (work.label->source_memory == Memory::kPageable ||
          work.label->target_memory == Memory::kPageable);
}

// A GPU that runs another process's work is not waiting for this one.
HostCalls::HostCalls(Facts& facts)
    : sites_(facts.Get<Sites>(size_t{0})),
      gaps_(facts.Get<GpuGaps>(GpuScope{.with_other_processes = true})) {}

void HostCalls::ForgetTrace() {
  waited_.clear();
  calls_.Clear();
  own_work_ = {};
}

// Calls that start GPU work are added later, together with it.
void HostCalls::OnCall(const Call& call) {
  const Role role = call.label->role;
  if (role == Role::kWait) waited_.insert(call.begin.thread);
  if (role == Role::kWait || role == Role::kAllocate || role == Role::kFree ||
      role == Role::kHostLaunch || cuda::RecordsEvent(*call.label) ||
      cuda::TimesEvents(*call.label)) {
    Add(call, {});
  }
}

// The first MPI call after a wait counts, since it may be what needed that wait.
void HostCalls::OnCommunication(const Communication& communication) {
  const Call& call = communication.call;
  if (call.label->api != format::Api::kMpi || waited_.empty()) return;
  if (waited_.erase(call.begin.thread) != 0) Add(call, {});
}

void HostCalls::OnOperation(const Operation& operation, const Call* launch) {
  const GpuGaps::Latest& latest = gaps_.OfLatest();
  const Direction direction = operation.label->direction;
  const CallWork work{.label = operation.label,
                      .start = operation.start,
                      .end = operation.end,
                      .earlier_end = latest.is_first ? std::max(latest.gap.start, operation.start)
                                                     : latest.gap.start,
                      .bytes = operation.bytes,
                      .count = operation.copies,
                      .touches_host = operation.kind == format::Kind::kMemcpy &&
                                      direction != Direction::kDeviceToDevice &&
                                      direction != Direction::kPeerToPeer};
  if (launch != nullptr) Add(*launch, work);
  own_work_.Add({.start = operation.start, .end = operation.end});
}

void HostCalls::Add(const Call& made, const CallWork& work) {
  if (made.open || made.result != 0 || made.label->captured) return;
  HostCall call{.label = made.label,
                .site = sites_.Of(made.label, made.stack).site.text,
                .begin = made.begin,
                .end = made.end,
                .work = work};
  call.exposed = TimeAlone(work, call);
  call.is_blocking_copy = call.IsCopy() && work.touches_host && !cuda::IsAsynchronous(*call.label);
  calls_.Add(call);
}

// A call has an entry for each of its operations.
HostCall HostCalls::Take(Calls::Reader& reader) {
  HostCall call = *reader.Front();
  for (reader.Pop(); const HostCall* same = reader.Front(); reader.Pop()) {
    if (same->begin != call.begin) break;
    call.exposed += same->exposed;
    call.work.bytes += same->work.bytes;
    call.work.count += same->work.count;
    call.work.touches_host |= same->work.touches_host;
  }
  return call;
}

void HostCalls::ForEach(const std::function<void(const HostCall&)>& visit) const {
  GpuGaps::IdleClock clock = gaps_.Clock();
  const auto idle_until = [&](RunTime time) {
    const auto [certain, in_doubt] = clock.Until(time);
    return certain + in_doubt;
  };
  CopyJoiner joiner([&](const HostCall& call) { visit(WithoutQueueing(call)); });
  std::unordered_set<Name> called;
  std::multimap<RunTime, HostCall> running;  // By end. A thread has one at most.
  const auto end_through = [&](RunTime time) {
    for (; !running.empty() && running.begin()->first <= time; running.erase(running.begin())) {
      HostCall& call = running.begin()->second;
      call.exposed += idle_until(call.end);
      if (called.insert(call.label->name).second) call.exposed = 0;
      joiner.Add(call);
    }
  };
  for (Calls::Reader reader = calls_.Read(); reader.Front() != nullptr;) {
    HostCall call = Take(reader);
    end_through(call.begin.time);
    call.exposed -= idle_until(call.begin.time);
    running.emplace(call.end, call);
  }
  end_through(RunTime::kMax);
  joiner.Finish();
}

}  // namespace gpuprof
