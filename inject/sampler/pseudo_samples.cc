#include "inject/sampler/pseudo_samples.h"

#include "collector/base/clock.h"
#include "inject/session/session.h"

namespace gpuprof {

bool PseudoSamples::AreWanted() {
  return IsEnabled(Source::kCpu) && !ThePlan().process.has_captures;
}

PseudoSamples::PseudoSamples() : channel_(TheRecorder()->NewMemoryChannel(ChannelUse::kSamples)) {
  if (channel_ == nullptr) return;
  channel_->SetOwner(ThreadId());
  if (!OwnThread::IsCurrent()) return;
  PendingEvent event(Kind::kThreadName);
  event.SetName("[other]");
  channel_->Emit(event, Ticks());
}

void PseudoSamples::Add(MessageParts name, uint64_t cpu_ns) {
  if (channel_ == nullptr) return CountLoss(format::Loss::kSamplesDropped);
  const Message text = Join(name);
  format::StackFrame frame = format::ScriptFrame(0, 0);
  const ScriptFunction function{.name = View(text), .frame = &frame};
  PendingEvent event(Kind::kSample);
  event.SetStack({&frame, 1});
  event.SetScriptFunctions({&function, 1});
  event.Set(Field::kDuration, cpu_ns);
  channel_->Emit(event, Ticks());
}

}  // namespace gpuprof
