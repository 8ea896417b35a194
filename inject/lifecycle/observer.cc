#include "inject/lifecycle/observer.h"

#include "collector/base/log.h"
#include "inject/session/gate.h"
#include "inject/session/session.h"
#include "inject/session/source_hooks.h"

namespace gpuprof {

uint64_t Observer::StartWhenDue() {
  if (!IsEnabled(Source::kCpu)) return kNever;
  if (SteadyNs() < due_) return due_;
  // A thread that missed Stop's deadline is about to end.
  if (!thread_.Join(SteadyNs())) {
    Schedule();
    return due_;
  }
  stopping_ = false;
  const int error = thread_.Start(
      "gprof-observer", [](void* self) { static_cast<Observer*>(self)->Run(); }, this);
  if (error != 0) {
    StoreNotice({"blocked threads have no stacks: cannot start a thread: ", ErrorText(error)});
  }
  return due_ = kNever;
}

void Observer::Stop(uint64_t deadline) {
  stopping_ = true;
  wakeup_.Notify();
  thread_.Join(deadline);
  Schedule();
}

void Observer::Run() {
  if (UsePrivateDescriptors()) RelayMessagesOfThisThread();
  while (OpenOrBetweenCaptures()) {
    uint64_t due = kNever;
    TellSources(&SourceHooks::observe, due);
    if (wakeup_.WaitUntil(due, [&] { return stopping_.load(); })) return;
  }
}

}  // namespace gpuprof
