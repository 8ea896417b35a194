#include "viewer-export/join/relay.h"

namespace gpuprof {

bool Relay::LookForCore() {
  until_look_ = kEventsPerLook;
  conveyor_ = Conveyor::Start(kBatches, [this](size_t slot) { Deliver(batches_[slot]); });
  if (!conveyor_) return false;
  if (!batches_) batches_ = std::make_unique_for_overwrite<Batch[]>(kBatches);
  Fill(0);
  return true;
}

void Relay::Fill(size_t slot) {
  open_ = &batches_[slot];
  next_ = open_->bytes.data();
  end_ = next_ + open_->bytes.size();
}

void Relay::Send(const Range& range, const Transfer& transfer) {
  const auto deliver = [range, transfer](EventHandler& handler, const void* /*more*/) {
    Range described = range;
    described.transfer = &transfer;
    handler.OnRange(described);
  };
  if (!Batches()) return deliver(handler_, nullptr);
  Add(deliver);
}

void Relay::AddCommunication(const Communication& communication) {
  const std::span<const Transfer> transfers = communication.transfers;
  if (transfers.size_bytes() > sizeof(Batch) / 2) return CatchUp().OnCommunication(communication);
  const auto deliver = [communication](EventHandler& handler, const void* more) {
    const std::span copies(static_cast<const Transfer*>(more), communication.transfers.size());
    handler.OnCommunication({communication.call, copies, communication.called_at});
  };
  std::uninitialized_copy(transfers.begin(), transfers.end(),
                          static_cast<Transfer*>(Add(deliver, transfers.size_bytes())));
}

void Relay::AddOperation(const Operation& operation, const Call* launch) {
  Add([operation, own = launch != nullptr ? std::optional(*launch) : std::nullopt](
          EventHandler& handler, const void* /*more*/) {
    handler.OnOperation(operation, own ? &*own : nullptr);
  });
}

void Relay::Deliver(const Batch& batch) {
  for (const std::byte* next = batch.bytes.data(); next != batch.end;) {
    const auto& header = *reinterpret_cast<const Header*>(next);
    header.deliver(handler_, header);
    next += header.size;
  }
}

void Relay::PassOn() {
  open_->end = next_;
  Fill(conveyor_->Pass());
}

EventHandler& Relay::CatchUp() {
  if (conveyor_) {
    PassOn();
    conveyor_->AwaitAll();
    conveyor_.reset();
    next_ = nullptr;
  }
  return handler_;
}

}  // namespace gpuprof
