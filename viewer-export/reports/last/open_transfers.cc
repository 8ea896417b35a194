#include "viewer-export/reports/last/open_transfers.h"

#include <fmt/format.h>

#include <vector>

#include "viewer-export/model/mpi_calls.h"

namespace gpuprof {

namespace {

std::string TargetOf(const Transfer& one_sided) {
  return one_sided.peer ? fmt::format("rank {}", *one_sided.peer) : "all ranks";
}

std::string DescribeLock(const Transfer& lock) {
  return (lock.Is(Transfer::Type::kExclusiveLock) ? "the lock on " : "a shared lock on ") +
         TargetOf(lock);
}

}  // namespace

std::string BrieflyRanks(const std::set<Rank>& ranks) {
  constexpr size_t kLongest = 48, kLead = std::string_view("ranks ").size();
  std::string text = DescribeRanks(ranks);
  if (text.size() <= kLongest) return text;
  return fmt::format("{} ranks ({},...)", ranks.size(),
                     text.substr(kLead, text.rfind(',', kLongest * 2 / 3) - kLead));
}

std::string Numbered(Name call, std::optional<uint64_t> number) {
  return number ? fmt::format("{} #{}", call.View(), *number) : std::string(call.View());
}

std::string DescribePeers(std::span<const Transfer> transfers) {
  std::vector<std::string> parts;
  for (const Transfer& transfer : transfers) {
    if (!transfer.IsOneSided()) continue;
    const bool asks = transfer.IsLock() && transfer.starts;
    parts.push_back(asks ? "for " + DescribeLock(transfer) : "on " + TargetOf(transfer));
  }
  for (const auto type : {format::TransferType::kReceive, format::TransferType::kSend}) {
    std::set<Rank> peers;
    std::set<std::optional<uint32_t>> tags;
    bool has_wildcard = false;
    for (const Transfer& transfer : transfers) {
      if (!transfer.starts || transfer.label->transfer != type) continue;
      if (transfer.peer) peers.insert(*transfer.peer);
      has_wildcard |= !transfer.peer && type == format::TransferType::kReceive &&
                      transfer.label->api != format::Api::kNccl;
      tags.insert(transfer.ProgramsTag());
    }
    if (peers.empty() && !has_wildcard) continue;
    std::string& part = parts.emplace_back(type == format::TransferType::kSend ? "to " : "from ");
    if (!peers.empty()) part += BrieflyRanks(peers) + (has_wildcard ? " and " : "");
    if (has_wildcard) part += "any rank";
    if (const auto tag = *tags.begin(); tag && tags.size() == 1) {
      part += fmt::format(" (tag {})", *tag);
    }
  }
  return fmt::format("{}", fmt::join(parts, ", "));
}

void OpenTransfers::Add(Name call, Transfer transfer, int64_t count) {
  constexpr size_t kMostOpen = 1 << 16;
  if (mpi::IsPlainProbe(call)) return;  // It ends a wait for a message, but no request.
  // A matched probe takes a message, which a later call receives.
  if (mpi::IsProbe(call) && transfer.label->blocking) {
    if (transfer.starts) return;
    transfer.starts = true;
  } else if (transfer.label->blocking) {
    return;
  }
  if (!transfer.HasOtherSide() || overflowed_) return;
  Key key{transfer.label->communicator, transfer.label->transfer, transfer.peer, transfer.tag,
          transfer.IsCollective() ? transfer.number : std::nullopt};
  if (!transfer.starts && transfer.IsReceive()) {
    // It ends with its real source and tag, but may have been posted for any.
    for (const Key& posted :
         {key, Key{key.communicator, key.type, key.peer},
          Key{key.communicator, key.type, {}, key.tag}, Key{key.communicator, key.type}}) {
      if (const auto found = open_.find(posted); found != open_.end() && found->second.count > 0) {
        key = posted;
        break;
      }
    }
  }
  Open& open = open_[key];
  open = {transfer, call, open.count + (transfer.starts ? count : -count)};
  if (open.count == 0) open_.erase(key);
  overflowed_ = open_.size() > kMostOpen;
}

std::string OpenTransfers::Describe(bool of_epochs) const {
  if (overflowed_) return "";
  std::vector<Transfer> messages;
  std::string collective;
  for (const auto& [key, open] : open_) {
    const bool is_of_epoch = open.transfer.IsImplied() && key.tag != format::kNeighbourTag;
    if (open.count < 0 || is_of_epoch != of_epochs) continue;
    if (!open.transfer.IsCollective()) {
      messages.push_back({open.transfer.label, {}, key.peer, key.tag, 0, /*starts=*/true});
    } else if (collective.empty()) {
      collective = "for " + Numbered(open.call, key.collective);
    }
  }
  const std::string peers = DescribePeers(messages);
  return peers + (peers.empty() || collective.empty() ? "" : ", ") + collective;
}

void HeldLocks::Add(const Call& call, const Transfer& transfer) {
  if (!transfer.IsLock() || call.open) return;
  const auto found =
      locks_
          .try_emplace({transfer.label->communicator, transfer.peer}, Held{transfer, RunTime::kMin})
          .first;
  Held& held = found->second;
  held.count += transfer.starts ? 1 : -1;
  if (transfer.starts && call.end >= held.since) held = {transfer, call.end, held.count};
  if (held.count == 0) locks_.erase(found);
}

std::string HeldLocks::Describe() const {
  constexpr size_t kMostShown = 3;
  std::vector<std::string> parts;
  for (const auto& [key, held] : locks_) {
    if (held.count <= 0) continue;
    parts.push_back(parts.size() < kMostShown ? DescribeLock(held.lock) : "more");
    if (parts.size() > kMostShown) break;
  }
  return fmt::format("{}", fmt::join(parts, " and "));
}

}  // namespace gpuprof
