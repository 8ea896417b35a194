#include "inject/cuda/flusher.h"

namespace gpuprof::cuda {
namespace {

using Ending = Flusher::Ending;

constexpr uint64_t kFlushInterval = 100 * kMillisecond;
constexpr uint64_t kFlushTimeout = 200 * kMillisecond;
constexpr uint64_t kPoll = 2 * kMillisecond;

struct Timeouts {
  uint64_t settle;  // For running operations to finish.
  uint64_t
      delivery;    // For buffers to arrive after a forced flush, which they have been seen to do.
  uint64_t total;  // For the thread that waits for all of this.
};

constexpr Timeouts TimeoutsAt(Ending ending) {
  if (ending == Ending::kExit) return {200 * kMillisecond, 500 * kMillisecond, 2 * kSecond};
  if (ending == Ending::kStop) return {200 * kMillisecond, 200 * kMillisecond, 500 * kMillisecond};
  // A buffer that came late would go to the other client, which might free it.
  return {kSecond, kSecond, 5 * kSecond};
}

void ReportSilence() {
  Notice(
      {"GPU records are missing: CUPTI delivered none for the latest launches. Another of its "
       "clients may have taken them, or it may be too old for this GPU; run without other "
       "profilers, and see `gpuprof doctor`"});
}

}  // namespace

int Flusher::Start() {
  int error = reader_.Start();
  if (error == 0) {
    error =
        thread_.Start("gprof-cuda", [](void* self) { static_cast<Flusher*>(self)->Run(); }, this);
  }
  if (error != 0) {
    Unsubscribe();
    Abandon();
    reader_.AskToEnd();
    saved_ = done_ = true;
  }
  return error;
}

void Flusher::Run() {
  Serve();
  SaveLastRecords();
  saved_ = true;
  progress_.Notify();
  if (!exiting_) TurnTracingOff();
  reader_.AskToEnd();
  reader_.AwaitEnd();
  done_ = true;
  progress_.Notify();
  Detach();
}

void Flusher::Serve() {
  uint64_t due = SteadyNs() + kFlushInterval;
  while (ending_ == Ending::kNone) {
    const uint64_t wake = CountUnrecordedLaunches() ? std::min(due, SteadyNs() + kPoll) : due;
    work_.WaitUntil(wake,
                    [&] { return ending_ != Ending::kNone || flushes_asked_ != flushes_done_; });
    const uint64_t asked = flushes_asked_;
    if (asked == flushes_done_ && SteadyNs() < due) continue;
    if (force_wanted_.exchange(false)) {
      FlushAll(kFlushTimeout / 2);
    } else {
      FlushFinished();
    }
    flushes_done_ = asked;
    progress_.Notify();
    due = SteadyNs() + kFlushInterval;
  }
}

void Flusher::FlushCupti(bool forced) {
  // A flush has been reported to hang where CUDA was never used, as when it finds no device.
  if (Dead() || (pool_.Count().requests == 0 && log_.LastLaunch() == 0)) return;
  cupti_.ActivityFlushAll(forced ? CUPTI_ACTIVITY_FLAG_FLUSH_FORCED : 0);
  size_t dropped = 0;
  if (!Dead()) cupti_.ActivityGetNumDroppedRecords(nullptr, 0, &dropped);
  CountLoss(format::Loss::kGpuDropped, dropped);
}

void Flusher::FlushFinished() {
  const uint64_t owed = log_.LastKernel();
  FlushCupti(false);
  const bool all_are_back = pool_.Count().held == 0;
  reader_.CatchUp();
  if (all_are_back) CheckForSilence(owed);
}

void Flusher::FlushAll(uint64_t timeout) {
  pool_.Await(true);
  FlushCupti(true);
  const uint64_t deadline = SteadyNs() + timeout;
  while (!Dead() && pool_.Count().awaited > 0 && SteadyNs() < deadline) Pause(kPoll);
  reader_.CatchUp();
}

// Everything is saved before tracing is turned off, which can hang or drop what CUPTI still holds.
void Flusher::SaveLastRecords() {
  const Timeouts timeout = TimeoutsAt(ending_);
  const uint64_t deadline = SteadyNs() + timeout.settle;
  pool_.Await(false);
  for (FlushCupti(false); !Dead() && pool_.Count().awaited > 0 && SteadyNs() < deadline;
       FlushCupti(false)) {
    Pause(kPoll);
  }
  work_is_unfinished_ = pool_.Count().awaited > 0;
  const uint64_t owed = log_.LastKernel();
  FlushAll(timeout.delivery);
  CheckForSilence(owed);
}

void Flusher::TurnTracingOff() {
  if (!detacher_.Watching()) Unsubscribe();
  for (const auto [kind, name] : records_.Kinds()) {
    if (!Dead() && !exiting_) cupti_.ActivityDisable(kind);
  }
  // Other threads may have launched meanwhile, and no buffer of ours may be left to a later client.
  // A launch that was already under way can still take one after the flush, hence the second look.
  if (!exiting_) FlushAll(TimeoutsAt(ending_).delivery);
  Pause(kPoll);
  const BufferPool::Counts counts = pool_.Count();
  if (!exiting_ && counts.held > counts.awaited) FlushAll(TimeoutsAt(ending_).delivery);
}

void Flusher::Unsubscribe() {
  if (Dead() || !subscribed_.exchange(false)) return;
  calls_.SetEnabled(false);
  cupti_.Unsubscribe(cupti_.subscriber);
}

void Flusher::Detach() {
  if (!detacher_.Watching() || Dead()) return;
  if (!work_is_unfinished_ && detacher_.Offer()) return;
  LogWarning(
      {"GPROF_DETACH: CUPTI stays attached, with tracing off, because finalising it would wait for "
       "GPU work that ",
       work_is_unfinished_ ? "was still running at the stop" : "the program has not waited for"});
  if (!exiting_) Unsubscribe();
}

// Call this when CUPTI should have delivered the record of the launch whose id is `owed`.
void Flusher::CheckForSilence(uint64_t owed) {
  const auto lost = [](format::Loss reason) {
    return format::Load(TheProcessTables().losses[static_cast<size_t>(reason)]) != 0;
  };
  const bool silent = !Dead() && records_.HighestId() < owed && !records_.has_gaps &&
                      !lost(format::Loss::kGpuDropped) && !lost(format::Loss::kGpuBuffersUnread);
  silent_flushes_ = silent ? silent_flushes_ + 1 : 0;
  constexpr int kTolerated = 10;
  if (silent && (ending_ != Ending::kNone || silent_flushes_ > kTolerated)) ReportSilence();
}

// Detects a client that has taken our records unseen. CUPTI calls the buffer callbacks of whoever
// registered last, so our buffers then never come back. They also stay away behind a long kernel,
// but in that case CUPTI asks for more. So the proof is more launches, since its last request, than
// fit in the buffers that it holds. Each change that we see in the latest launch's id counts as one
// launch. Returns whether it is worth looking again soon.
bool Flusher::CountUnrecordedLaunches() {
  const uint64_t kernel = log_.LastKernel();
  const BufferPool::Counts counts = pool_.Count();
  if (std::exchange(seen_requests_, counts.requests) != counts.requests)
    launches_since_request_ = 0;
  if (std::exchange(seen_kernel_, kernel) != kernel) {
    ++launches_since_request_;
    launch_seen_at_ = SteadyNs();
  }
  if (launches_since_request_ > (counts.held + 1) * BufferPool::kRecordsPerBuffer) {
    if (!Dead() && !records_.has_gaps) ReportSilence();
    return false;
  }
  constexpr uint64_t kSuspicious = 3;
  return launches_since_request_ >= kSuspicious &&
         SteadyNs() - launch_seen_at_ < kFlushInterval / 4;
}

bool Flusher::Flush(bool forced) {
  if (ending_ != Ending::kNone) return true;
  if (forced) force_wanted_ = true;
  const uint64_t ticket = ++flushes_asked_;
  work_.Notify();
  return progress_.WaitFor(kFlushTimeout, [&] { return flushes_done_ >= ticket || saved_; });
}

bool Flusher::Stop(Ending ending) {
  if (ending == Ending::kExit) exiting_ = true;
  Ending none = Ending::kNone;
  ending_.compare_exchange_strong(none, ending);
  work_.Notify();
  // After one timeout, only another client has reason to wait again.
  if (gave_up_ && ending != Ending::kYield) return false;
  if (progress_.WaitFor(TimeoutsAt(ending).total, [&] { return done_.load(); })) {
    return !work_is_unfinished_;
  }
  gave_up_ = true;
  reader_.AskToEnd();
  // The reader's last pass calls CUPTI, which it must not do after the driver's exit handler.
  if (ending == Ending::kExit) reader_.AwaitEnd(SteadyNs() + kSecond);
  if (!saved_) {
    Notice({"the last GPU operations are missing: CUPTI did not answer a request to flush"});
  }
  return false;
}

}  // namespace gpuprof::cuda
