#include "inject/lifecycle/relative_watcher.h"

#include "collector/base/log.h"
#include "inject/session/capture.h"
#include "inject/session/session.h"

namespace gpuprof {

void RelativeWatcher::Start() {
  if (!trigger_board.IsJoined()) return;
  // A thread that missed Stop's deadline is still there, and carries on.
  const bool is_needed = thread_.Join(SteadyNs());
  stopping_ = false;
  if (!is_needed) return;
  const int error = thread_.Start(
      "gprof-watch", [](void* self) { static_cast<RelativeWatcher*>(self)->Run(); }, this);
  if (error != 0) {
    StoreNotice({"the triggers of other processes may be missed: cannot start a thread: ",
                 ErrorText(error)});
  }
}

void RelativeWatcher::Stop(uint64_t deadline) {
  if (!trigger_board.IsJoined()) return;
  stopping_ = true;
  trigger_board.Wake();
  thread_.Join(deadline);
}

void RelativeWatcher::Run() {
  // This thread's edges cannot wait for room in their channel, so it slows down after so many.
  constexpr int kPromptChangesPerPeriod = 64;
  uint64_t renewal = SteadyNs() + TriggerBoard::kRenewalPeriod;
  for (int count = 0;; ++count) {
    const uint32_t changes = trigger_board.Changes();
    if (stopping_ || !OpenOrBetweenCaptures()) return;
    if (SteadyNs() >= renewal) {
      RenewTriggers();
      renewal = SteadyNs() + TriggerBoard::kRenewalPeriod;
      count = 0;
    }
    FollowRelativesIfNeeded();
    if (count >= kPromptChangesPerPeriod) Pause(kMillisecond);
    trigger_board.AwaitChange(changes, renewal);
  }
}

}  // namespace gpuprof
