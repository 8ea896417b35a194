#include "inject/cuda/detacher.h"

#include "collector/base/log.h"

namespace gpuprof::cuda {
namespace {

constexpr uint64_t kTimeout = 30 * kSecond;

uintptr_t KeyOf(const void* handle) { return reinterpret_cast<uintptr_t>(handle) + 1; }

}  // namespace

void Detacher::Watch() { state_ = State::kWatching; }

void Detacher::NoteWork(CUcontext context, std::optional<CUstream> stream) {
  const auto add = [](std::atomic<uintptr_t>& all, uintptr_t key) {
    uintptr_t before = kNoWork;
    if (!all.compare_exchange_strong(before, key) && before != key) all = kSeveral;
  };
  add(context_, KeyOf(context));
  add(stream_, stream && *stream != CU_STREAM_PER_THREAD ? KeyOf(*stream) : kSeveral);
}

void Detacher::NoteReturn(CallTraits traits, const CUpti_CallbackData& data) {
  const auto is_only = [](uintptr_t all, const void* handle) {
    return all == kNoWork || all == KeyOf(handle);
  };
  // The stream is the only parameter, for the runtime and the driver.
  const bool awaited_all = traits.effect == CallTraits::kAwaitsContext ||
                           (traits.effect == CallTraits::kAwaitsStream &&
                            !traits.per_thread_stream && data.functionParams != nullptr &&
                            is_only(stream_, *static_cast<const CUstream*>(data.functionParams)));
  State offered = State::kOffered;
  if (!awaited_all || !is_only(context_, data.context) || cancelled_ ||
      !state_.compare_exchange_strong(offered, State::kTaken)) {
    return;
  }
  const ErrnoGuard errno_guard;
  wakeup_.Notify();
  cupti_.Unsubscribe(cupti_.subscriber);
  if (cupti_.Finalize() == CUPTI_SUCCESS) {
    LogDebug({"CUPTI is finalised"});
  } else {
    LogWarning({"GPROF_DETACH: CUPTI refused to be finalised"});
  }
}

bool Detacher::Offer() {
  State offered = state_ = State::kOffered;
  wakeup_.WaitFor(kTimeout, [&] { return state_ != State::kOffered || cancelled_; });
  return cancelled_ || !state_.compare_exchange_strong(offered, State::kOff);
}

void Detacher::Cancel() {
  cancelled_ = true;
  wakeup_.Notify();
}

bool FinaliseNow(const Cupti& cupti, const Driver& driver) {
  // Static, because another thread's callback may still be under way when this returns.
  static constinit struct {
    std::atomic<pid_t> thread;
    const Cupti* cupti;
    CUpti_SubscriberHandle subscriber;
    bool finalised;
  } attempt{};
  const CUpti_CallbackFunc on_call = [](void*, CUpti_CallbackDomain, CUpti_CallbackId,
                                        const void* data) {
    if (static_cast<const CUpti_CallbackData*>(data)->callbackSite != CUPTI_API_EXIT) return;
    if (attempt.thread != ThreadId()) return;
    attempt.thread = 0;
    attempt.cupti->Unsubscribe(attempt.subscriber);
    attempt.finalised = attempt.cupti->Finalize() == CUPTI_SUCCESS;
  };
  attempt.cupti = &cupti;
  attempt.thread = ThreadId();
  if (cupti.Subscribe(&attempt.subscriber, on_call, nullptr) != CUPTI_SUCCESS) return false;
  cupti.EnableCallback(1, attempt.subscriber, CUPTI_CB_DOMAIN_DRIVER_API,
                       CUPTI_DRIVER_TRACE_CBID_cuCtxGetCurrent);
  driver.MakeHarmlessCall();
  if (attempt.thread.exchange(0) != 0) cupti.Unsubscribe(attempt.subscriber);
  return attempt.finalised;
}

}  // namespace gpuprof::cuda
