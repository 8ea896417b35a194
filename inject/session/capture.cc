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
    DefineByKey(event, 0);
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
constinit Channel* edge_channel = nullptr;  // For the edges that our own threads record.
constinit CaptureEdge latest_edge;
constinit Gate::State before_seal = Gate::kShut;

constexpr uint64_t kSealTimeout = kSecond, kExecTimeout = 5 * kSecond;
constinit std::atomic<uint64_t> exec_deadline{0};
constinit std::atomic<pid_t> executing_thread{0};

// Records an edge without waiting for the writer or activating a dormant process. The caller holds
// the lock.
void EmitQuietly(CaptureEdge edge) {
  if (edge_channel == nullptr) edge_channel = TheRecorder()->NewMemoryChannel(ChannelUse::kSamples);
  if (edge_channel != nullptr) edge.EmitTo(*edge_channel);
}

// Opens or pauses the gate, and records that in `own`, if the thread has such a channel. The caller
// holds the lock.
void SetGate(bool wanted, Channel* own) {
  if (gate.state != (wanted ? Gate::kPaused : Gate::kOpen)) return;
  const auto record = [&](const CaptureEdge& edge) {
    latest_edge = edge;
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
  record({Kind::kCaptureBegin, captures_opened + 1, Ticks()});
  // The sources hear first, so that they are ready for the first event of any thread.
  TellSources(&SourceHooks::open);
  gate.state = Gate::kOpen;
  ++captures_opened;
  TheRecorder()->RequestBackgroundWork();
}

// Sets the gate as the window and all triggers demand. The caller holds the lock.
void MoveGate(Channel* own = nullptr) {
  trigger_board.Post(triggers > 0 && (gate.state == Gate::kOpen || gate.state == Gate::kPaused));
  const uint32_t changes = trigger_board.Changes();
  const bool is_triggered = triggers > 0 || trigger_board.IsWantedByRelative();
  SetGate(window_opened && (is_triggered || ThePlan().settings.capture == CaptureMode::kAll), own);
  // Until now, a hook still finds news, and waits for the lock.
  trigger_board.NoteFollowed(changes);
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

void SpoolCaptureEdges() {
  if (!ThePlan().process.has_captures) return;
  Channel* channel = TheRecorder()->NewSpooledChannel(ChannelUse::kSamples);
  if (channel == nullptr) return;
  const Lock lock;
  edge_channel = channel;
  if (latest_edge.kind == Kind::kCaptureBegin) latest_edge.EmitTo(*channel);
}

bool SealForExec() {
  {
    const Lock lock;
    if (gate.state != Gate::kOpen && gate.state != Gate::kPaused) return false;
    executing_thread = ThreadId();
    exec_deadline = SteadyNs() + kExecTimeout;
    before_seal = gate.state.exchange(Gate::kSealed);
    trigger_board.Post(false);
  }
  TheRecorder()->SetSealed(true, kSealTimeout);
  return true;
}

void UnsealAfterFailedExec() {
  TheRecorder()->SetSealed(false, kSealTimeout);
  const Lock lock;
  if (gate.state != Gate::kSealed) return;
  gate.state = before_seal;
  MoveGate();
}

void AwaitExec() {
  if (OwnThread::IsCurrent()) return;
  while (gate.state == Gate::kSealed) {
    // The exec hangs, or a signal handler has jumped out of it.
    if (SteadyNs() >= exec_deadline) return UnsealAfterFailedExec();
    if (executing_thread == ThreadId()) return CountLoss(format::Loss::kEventsDropped);
    Pause(kMillisecond);
  }
}

void ResetCapturesInChild() {
  locked = false;
  window_opened = false;
  is_forked = true;
  // A child follows its parent's call or range as any relative does. `gpuprof stop` reaches both.
  if (ThePlan().settings.capture != CaptureMode::kManual) triggers = 0;
  edge_channel = nullptr;
  latest_edge = {};
  captures_opened = 0;
}

void OpenWindow() {
  const Lock lock;
  window_opened = true;
  MoveGate();
}

void CloseWindow(Gate::State if_capturing) {
  const Lock lock;
  gate.state = gate.state == Gate::kOpen ? if_capturing : Gate::kShut;
  trigger_board.Post(false);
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

void FollowRelatives() {
  ChangeTriggers([] {});
}

void RenewTriggers() {
  ChangeTriggers([] { trigger_board.Renew(); });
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
    explain("neither it nor a relative had an NVTX range named ", settings.capture_range);
  } else if (settings.capture == CaptureMode::kProfilerApi) {
    explain("neither it nor a relative called cudaProfilerStart or gpuprof.capture()");
  } else {
    explain("no `gpuprof start` reached it");
  }
}

}  // namespace gpuprof
