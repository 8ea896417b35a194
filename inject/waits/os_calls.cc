#include "inject/waits/os_calls.h"

#include "inject/process/capture.h"
#include "inject/process/session.h"
#include "inject/process/threads.h"
#include "inject/python/merged_stack.h"

namespace gpuprof {
namespace {

constinit bool enabled = false, pauses_enabled = false;
constinit uint64_t threshold_ns = 0;
constinit std::atomic<uint64_t> opened_at{0};
GPROF_THREAD_LOCAL bool recording_a_call = false;

void RecordCall(Thread& thread, const char* name, uint64_t duration, uint64_t end_ticks) {
  // This may be inside a CUDA call whose own stack is still in use.
  if (thread.wait_stack == nullptr) thread.wait_stack = MergedStack::Create();
  Channel* channel = this_thread.events;
  if (channel == nullptr) channel = OpenEventChannel(Activation::kBySupervisor);
  if (channel == nullptr) return;
  Event event(Kind::kOsCall);
  event.SetName(name);
  event.attributes.AddNumber(LabelTag::kApi,
                             enabled ? format::Api::kOsRuntime : format::Api::kPause);
  event.Set(Field::kDuration, duration);
  if (thread.wait_stack != nullptr) thread.wait_stack->AttachAnywhere(event, thread.stack);
  channel->Emit(event, end_ticks);
}

void Start(bool is_enabled) {
  enabled = is_enabled;
  threshold_ns = ThePlan().settings.osrt_threshold_ns;
}

void Open() {
  if (captures_opened == 0) opened_at = MonotonicNs();
  timing_os_calls = enabled;
}

}  // namespace

constinit const SourceHooks kOsCallHooks{.start = Start,
                                         .open = Open,
                                         .pause = [] { timing_os_calls = false; },
                                         .stop = [](format::Ending) { timing_os_calls = false; },
                                         .reset_in_child = [] { timing_os_calls = false; }};

constinit const SourceHooks kPauseHooks{
    .start = [](bool is_enabled) { pauses_enabled = is_enabled; },
    .open = [] { timing_pauses = pauses_enabled || enabled; },
    .pause = [] { timing_pauses = false; },
    .stop = [](format::Ending) { timing_pauses = false; },
    .reset_in_child = [] { timing_pauses = false; }};

bool ThreadPausesMatter() { return enabled || this_thread.feeds_others; }

uint64_t BeginOsCall() { return MonotonicNs(); }

void EndOsCall(const char* name, uint64_t began) {
  const uint64_t duration = MonotonicNs() - std::max<uint64_t>(began, opened_at);
  if (duration < threshold_ns) return;
  const uint64_t end_ticks = Ticks();
  // Our own threads have no slot.
  Thread* thread = this_thread.slot;
  if (thread == nullptr || !OpenOrBetweenCaptures() || !SessionIsOurs()) return;
  if (std::exchange(recording_a_call, true)) return CountLoss(format::Loss::kEventsDropped);
  const ErrnoGuard errno_guard;
  RecordCall(*thread, name, duration, end_ticks);
  recording_a_call = false;
}

}  // namespace gpuprof
