#include "inject/waits/os_calls.h"

#include "collector/base/own_stack.h"
#include "inject/session/capture.h"
#include "inject/session/per_thread.h"
#include "inject/session/session.h"
#include "inject/session/threads.h"
#include "inject/stacks/merged_stack.h"

namespace gpuprof {
namespace {

constinit bool enabled = false;  // The `osrt` source.
constinit uint64_t threshold_ns = 0;
constinit std::atomic<uint64_t> opened_at{0};
// Not AttachCallerStack's, since a wait may be inside a CUDA call whose own stack is still in use.
constinit PerThread<MergedStack> wait_stacks;

void RecordCall(ThreadSlot& thread, const char* name, uint64_t duration, uint64_t end_ticks,
                arch::FrameRegisters caller) {
  MergedStack* stack = wait_stacks.FindOrCreate(thread);
  Channel* channel = this_thread.events;
  if (channel == nullptr) channel = OpenEventChannel(Activation::kBySupervisor);
  if (channel == nullptr) return;
  PendingEvent event(Kind::kOsCall);
  event.SetName(name);
  event.attributes.AddNumber(LabelTag::kApi,
                             enabled ? format::Api::kOsRuntime : format::Api::kPause);
  event.Set(Field::kDuration, duration);
  if (stack != nullptr) stack->AttachFrom(event, caller, thread.stack);
  channel->Emit(event, end_ticks);
}

void Start() {
  enabled = IsEnabled(Source::kOsrt);
  threshold_ns = ThePlan().settings.osrt_threshold_ns;
}

void Open() {
  if (captures_opened == 0) opened_at = MonotonicNs();
  timing_os_calls = enabled;
  timing_pauses = enabled || IsEnabled(Source::kCpu);
}

void StopTiming() { timing_os_calls = timing_pauses = false; }

}  // namespace

constinit const SourceHooks kOsCallHooks{.start = Start,
                                         .open = Open,
                                         .pause = StopTiming,
                                         .stop = [](format::Ending) { StopTiming(); },
                                         .reset_in_child = StopTiming};

bool ThreadPausesMatter() { return enabled || this_thread.feeds_others; }

uint64_t BeginOsCall() { return MonotonicNs(); }

void EndOsCall(const char* name, uint64_t began) {
  const uint64_t duration = MonotonicNs() - std::max<uint64_t>(began, opened_at);
  if (duration < threshold_ns) return;
  const uint64_t end_ticks = Ticks();
  // Our own threads have no slot.
  ThreadSlot* thread = this_thread.slot;
  if (thread == nullptr || !OpenOrBetweenCaptures() || !SessionIsOurs()) return;
  const ErrnoGuard errno_guard;
  const arch::FrameRegisters here = arch::CurrentRegisters();
  OnOwnStack([&] { RecordCall(*thread, name, duration, end_ticks, here); });
}

}  // namespace gpuprof
