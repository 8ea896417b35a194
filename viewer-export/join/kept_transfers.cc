#include "viewer-export/join/kept_transfers.h"

namespace gpuprof {

void KeptTransfers::Add(const Event& event) {
  using format::DefinitionField;
  using format::Kind;
  using enum KeptTransfer::Kind;
  KeptTransfer kept{kLatestCollective, Transfer::Of(event), event.tid, event.time,
                    event.Get<CorrelationId>(format::Field::kId)};
  kept.transfer.starts = true;
  if (event.kind == Kind::kRequest) {
    if (!has_discarded_) return;
    kept.kind = kUnfinishedRequests;
    // A request may finish on another thread, whose events are read in no order.
    KeptTransfer& known =
        requests_.try_emplace(event.Get(DefinitionField::kKey), kept).first->second;
    if (kept.time >= known.time) known = kept;
  } else if (event.kind == Kind::kLatestCollective) {
    if (has_discarded_) collectives_.insert_or_assign(event.Get(DefinitionField::kScope), kept);
    kept.kind = kGraphCollective;
    if (event.label->role == format::Role::kGraphLaunch) output_.OnKeptTransfer(kept);
  } else if (event.kind == Kind::kUndefine) {
    collectives_.erase(event.Get(DefinitionField::kScope));
  } else {
    if (const uint64_t unfinished = event.Get(format::Field::kResult)) {
      kept.kind = kUnfinishedRequests;
      kept.count = unfinished;
    }
    output_.OnKeptTransfer(kept);
  }
}

void KeptTransfers::Finish() {
  std::vector<KeptTransfer> unfinished;
  for (const auto& [key, request] : requests_) {
    if (request.transfer.label->transfer != format::TransferType::kNone) {
      unfinished.push_back(request);
    }
  }
  for (const auto& [scope, latest] : collectives_) output_.OnKeptTransfer(latest);
  if (!requests_.empty()) output_.OnUnfinishedRequests(unfinished);
}

}  // namespace gpuprof
