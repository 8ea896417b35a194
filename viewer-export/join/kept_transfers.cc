#include "viewer-export/join/kept_transfers.h"

#include "viewer-export/join/observer.h"

namespace gpuprof {

KeptTransfers::KeptTransfers(std::span<Observer* const> observers) {
  for (Observer* observer : observers) {
    if (auto* wants = dynamic_cast<KeptTransferObserver*>(observer)) observers_.push_back(wants);
  }
}

void KeptTransfers::Add(const Event& event) {
  using format::DefinitionField;
  using format::Kind;
  if (observers_.empty()) return;
  KeptTransfer kept{Transfer::Of(event), event.tid, event.time, event.Get(format::Field::kId)};
  kept.transfer.starts = true;
  if (event.kind == Kind::kRequest) {
    // A request may finish on another thread, whose events are read in no order.
    KeptTransfer& known =
        requests_.try_emplace(event.Get(DefinitionField::kKey), kept).first->second;
    if (kept.time >= known.time) known = kept;
  } else if (event.kind == Kind::kLatestCollective) {
    collectives_.insert_or_assign(event.Get(DefinitionField::kScope), kept);
    if (event.label->role != format::Role::kGraphLaunch) return;
    for (auto* observer : observers_) observer->OnGraphCollective(kept);
  } else if (event.kind == Kind::kUndefine) {
    collectives_.erase(event.Get(DefinitionField::kScope));
  } else if (const uint64_t unfinished = event.Get(format::Field::kResult)) {
    for (auto* observer : observers_) observer->OnEarlierRequests(kept, unfinished);
  } else {
    for (auto* observer : observers_) observer->OnEarlierCollective(kept);
  }
}

void KeptTransfers::Finish() {
  std::vector<KeptTransfer> unfinished;
  for (const auto& [key, request] : requests_) {
    if (request.transfer.label->transfer != format::TransferType::kNone) {
      unfinished.push_back(request);
    }
  }
  for (auto* observer : observers_) {
    for (const auto& [scope, latest] : collectives_) observer->OnEarlierCollective(latest);
    if (!requests_.empty()) observer->OnUnfinishedRequests(unfinished);
  }
}

}  // namespace gpuprof
