#include "viewer-export/join/delivery.h"

namespace gpuprof {

// A flight recorder keeps the begin of what has no end, also if that fell outside a capture.
bool Delivery::WasDiscarded(const Call& call) const {
  return call.end < kept_from_ && (call.open || call.label->api == format::Api::kBlocked);
}

void Delivery::OnRange(const Range& range) {
  const Transfer* transfer = nccl_.TransferOf(range);
  if (transfer == nullptr) return Counted().Send<&EventHandler::OnRange>(range);
  Counted().Send(range, *transfer);
}

void Delivery::OnCall(const Call& call) {
  if (WasDiscarded(call)) return;
  if (!skips_launches_ || call.label->role == format::Role::kGraphLaunch) launches_.Add(call);
  nccl_.Add(call);
  if (window_.Contains(call.Start())) Counted().Send<&EventHandler::OnCall>(call);
}

void Delivery::OnCommunication(const Communication& communication) {
  const Call& call = communication.call;
  if (!window_.ContainsWork(call.Start(), communication.called_at) || WasDiscarded(call)) return;
  Counted().Send(communication);
}

// Like ranges, waits are cut to the captures and to the window.
void Delivery::OnWait(const Wait& wait) {
  captures_.ForEachPart(wait.Start(), wait.end, [&](RunTime start, RunTime end) {
    Wait part = wait;
    part.end = end;
    part.open = wait.open && end == wait.end;
    if (WasDiscarded(part) || end < window_.from || start >= window_.to) return;
    part.begin.time = window_.Clamp(start);
    part.end = window_.Clamp(end);
    if (part.end != wait.end) part.off_cpu.reset();
    Counted().Send<&EventHandler::OnWait>(part);
  });
}

void Delivery::OnSample(const Sample& sample) {
  if (!window_.Contains(sample.time)) return;
  count_ += sample.HasStack();
  output_.Send<&EventHandler::OnSample>(sample);
}

void Delivery::OnOperation(const Operation& operation, const Call* launch) {
  // CUPTI delivers late, so a flight recording may hold work from the time that it discarded.
  if (operation.end < kept_from_) return;
  Counted().Send(operation, launch);
}

}  // namespace gpuprof
