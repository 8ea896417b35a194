// What a Call defines for a flight recorder, apart from the code that every MPI call runs.
#include "inject/mpi/call.h"
#include "inject/session/threads.h"

namespace gpuprof::mpi {

void Call::DefineCollective(const Transfer& transfer) const {
  PendingEvent start(Kind::kTransferStart);
  start.SetName(function_.name);
  AddLabel(start, transfer);
  AddFields(start, transfer);
  DefineIfCollective(start, transfer.type);
}

// Between captures nothing is defined, so that `last` sees the process as its capture left it.
void Call::DefineRequest(uint32_t slot, const Transfer& transfer) const {
  if (!is_recorded_ || slot == 0 || transfer.type == TransferType::kNone) return;
  PendingEvent event(Kind::kRequest);
  event.SetName(function_.name);
  AddLabel(event, transfer);
  AddFields(event, transfer);
  DefineByKey(event, slot);
  Record(event);
}

std::optional<Request> Call::FinishDefinedRequest(Handle handle, uint64_t as_of, bool freed) {
  // The event is timed before the slot is free, so that another thread's request in it counts as
  // later.
  const uint64_t time = Ticks();
  const std::optional<Request> request = requests.Finish(handle, as_of, freed);
  if (!request || !request->is_active || request->transfer.type == TransferType::kNone ||
      !Recording()) {
    return request;
  }
  PendingEvent event(Kind::kRequest);
  DefineByKey(event, request->slot);
  if (Channel* channel = EventChannel()) channel->Emit(event, time);
  return request;
}

}  // namespace gpuprof::mpi
