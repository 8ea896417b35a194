#include "inject/session/capture.h"

#include "inject/linking/base_name.h"
#include "inject/session/definitions.h"
#include "inject/session/session.h"
#include "inject/session/source_hooks.h"
#include "inject/session/threads.h"

namespace gpuprof {
namespace {

// The begin or the end of a capture.
struct CaptureEdge {
  Kind kind = Kind::kNone;
  uint64_t number = 0, ticks = 0;

  void EmitTo(Channel& channel) const {
    PendingEvent event(kind);
    event.Set(Field::kCount, number);
    if (keeps_last) DefineByKey(event, 0);
    channel.Emit(event, ticks);
  }
};

constinit std::atomic<bool> locked{false};

// Blocks signals while it is held, because a signal handler may call a trigger or exit.
class Lock {
 public:
  Lock() {
    while (locked.exchange(true)) Pause(20'000);
  }
  Lock(const Lock&) = delete;
  ~Lock() { locked = false; }

 private:
  SignalBlock signals_{kAllSignals};
  ErrnoGuard errno_guard_;
};

// The lock guards these variables.
constinit bool window_opened = false, is_forked = false;
constinit uint64_t triggers = 0;
constinit Channel* memory_channel = nullptr;

constinit std::atomic<Channel*> spooled_channel{nullptr};
// When the latest capture began, if that is recorded only in memory, where a kill would lose it.
constinit std::atomic<uint64_t> unspooled_begin{0};
// That capture's number. Unlike captures_opened, it is set before the gate opens.
constinit std::atomic<uint64_t> latest_begun{0};

// Records an edge without waiting for the writer or activating a dormant process. The caller holds
// the lock.
void EmitQuietly(CaptureEdge edge) {
  if (Channel* channel = spooled_channel) return edge.EmitTo(*channel);
  if (edge.kind == Kind::kCaptureBegin) unspooled_begin = edge.ticks;
  if (memory_channel == nullptr) {
    memory_channel = TheRecorder()->NewMemoryChannel(ChannelUse::kSamples);
  }
  if (memory_channel != nullptr) edge.EmitTo(*memory_channel);
}

// Opens or pauses the gate as the window and the triggers demand, and records that in `own`, if
// the thread has such a channel. The caller holds the lock.
void MoveGate(Channel* own = nullptr) {
  const bool wanted =
      window_opened && (triggers > 0 || ThePlan().settings.capture == CaptureMode::kAll);
  if (gate.state != (wanted ? Gate::kPaused : Gate::kOpen)) return;
  const auto record = [&](const CaptureEdge& edge) {
    if (ThePlan().process.has_captures) own != nullptr ? edge.EmitTo(*own) : EmitQuietly(edge);
  };
  if (!wanted) {
    gate.state = Gate::kPaused;
    const CaptureEdge end{Kind::kCaptureEnd, captures_opened, Ticks()};
    TellSources(&SourceHooks::pause);
    return record(end);
  }
  // The begin is recorded before any thread can pass the gate. Otherwise a kill could leave
  // events that lie in no capture, and the reader would cut them away.
  unspooled_begin = 0;
  latest_begun = captures_opened + 1;
  record({Kind::kCaptureBegin, latest_begun, Ticks()});
  // The sources hear first, so that they are ready for the first event of any thread.
  TellSources(&SourceHooks::open);
  gate.state = Gate::kOpen;
  ++captures_opened;
  TheRecorder()->RequestBackgroundWork();
}

// The program's threads can make edges faster than the writer reads them, so they use their own
// channels, which wait for room.
template <typename Change>
void ChangeTriggers(Change change) {
  const bool is_program = !OwnThread::IsCurrent();
  if (!(is_program ? RecordingMayGoOn() : OpenOrBetweenCaptures())) return;
  Channel* own = is_program ? EventChannel() : nullptr;
  if (own != nullptr && gate.state == Gate::kOpen) TellSources(&SourceHooks::may_pause);
  const Lock lock;
  change();
  MoveGate(own);
}

}  // namespace

void OpenSpooledCaptureChannel() {
  const Plan& plan = ThePlan();
  if (spooled_channel != nullptr || !plan.process.has_captures) return;
  spooled_channel = TheRecorder()->NewSpooledChannel(ChannelUse::kSamples);
}

void SpoolCaptureBegin(Channel& channel) {
  const uint64_t number = latest_begun, ticks = unspooled_begin;
  if (ticks == 0 || number != latest_begun) return;
  CaptureEdge{Kind::kCaptureBegin, number, ticks}.EmitTo(channel);
  unspooled_begin = 0;
}

void ResetCapturesInChild() {
  locked = false;
  window_opened = false;
  is_forked = true;
  // A child would never see its parent's call or range end, but it does see `gpuprof stop`.
  if (ThePlan().settings.capture != CaptureMode::kManual) triggers = 0;
  memory_channel = spooled_channel = nullptr;
  captures_opened = latest_begun = unspooled_begin = 0;
}

void OpenWindow() {
  const Lock lock;
  window_opened = true;
  MoveGate();
}

void CloseWindow(Gate::State if_capturing) {
  const Lock lock;
  gate.state = gate.state == Gate::kOpen ? if_capturing : Gate::kShut;
}

void WantCapture(bool wanted) {
  ChangeTriggers([&] { triggers = wanted ? 1 : 0; });
}

void BeginTrigger() {
  ChangeTriggers([] { ++triggers; });
}

void EndTrigger() {
  ChangeTriggers([] { triggers -= triggers > 0 ? 1 : 0; });
}

void ExplainIfNeverCaptured() {
  if (captures_opened != 0) return;
  if (!window_opened) {
    return Notice({"nothing was recorded: the process ended before GPROF_DELAY had passed"});
  }
  // Workers are not expected to have triggers of their own.
  if (is_forked) return;
  const Settings& settings = ThePlan().settings;
  const std::string_view program = BaseName(ThePlan().process.command[0]);
  const std::string_view when = settings.delay_ns != 0 || settings.duration_ns
                                    ? " in the window of GPROF_DELAY and GPROF_DURATION"
                                    : "";
  const auto explain = [&](std::string_view cause, std::string_view name = {}) {
    Notice(
        {"no capture opened in ", program, ", so nothing of it was recorded: ", cause, name, when});
  };
  if (settings.capture == CaptureMode::kNvtx) {
    explain("it had no NVTX range named ", settings.capture_range);
  } else if (settings.capture == CaptureMode::kProfilerApi) {
    explain("it did not call cudaProfilerStart");
  } else {
    explain("no `gpuprof start` reached it");
  }
}

}  // namespace gpuprof
