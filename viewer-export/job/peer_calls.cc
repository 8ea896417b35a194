#include "viewer-export/job/peer_calls.h"

#include <array>
#include <cstring>

#include "viewer-export/base/record_deltas.h"

namespace gpuprof {
namespace {

using Deltas = RecordDeltas<PeerCall>;

// A job's calls fill a scratch file, so they are packed.
std::string Encode(std::span<const PeerCall> calls) {
  std::string encoded(calls.size() * Deltas::kMostBytes, '\0');
  char* cursor = encoded.data();
  Deltas deltas;
  for (const PeerCall& call : calls) cursor = deltas.Pack(call, cursor);
  encoded.resize(cursor - encoded.data());
  return encoded;
}

std::vector<PeerCall> Decode(std::string encoded) {
  const size_t size = encoded.size();
  encoded.resize(size + Deltas::kMostBytes);
  std::vector<PeerCall> calls;
  Deltas deltas;
  for (const char* cursor = encoded.data(); cursor < encoded.data() + size;) {
    cursor = deltas.Unpack(cursor, calls.emplace_back());
  }
  return calls;
}

}  // namespace

std::optional<MessageId> MessageId::Of(const Transfer& transfer) {
  if (!transfer.IsSend() && !transfer.IsReceive()) return std::nullopt;
  if (!transfer.number || !transfer.peer) return std::nullopt;
  return MessageId{transfer.label->communicator, *transfer.number, *transfer.peer,
                   transfer.tag.value_or(0), transfer.IsSend()};
}

void PeerCalls::Add(Rank rank, std::span<const PeerCall> calls) { Store(rank, Encode(calls)); }

void PeerCalls::Read(Rank rank, const std::function<void(std::span<const PeerCall>)>& visit) const {
  const auto found = batches_.find(rank);
  if (found == batches_.end()) return;
  for (const Batch& batch : found->second) visit(Decode(Load(batch)));
}

void PeerCalls::Deliver(std::span<const Traces> shares, Team& team) {
  // A block is a rank, and then a batch of its calls.
  team.Exchange(
      [&](const Team::Send& send) {
        for (size_t member = 0; member < shares.size(); ++member) {
          if (member == team.Index()) continue;
          for (const Trace& trace : shares[member]) {
            const auto own = batches_.extract(trace.process.rank);
            if (!own) continue;
            const std::string rank(reinterpret_cast<const char*>(&own.key()), sizeof(Rank));
            for (const Batch& batch : own.mapped()) send(member, rank + Load(batch));
          }
        }
      },
      [&](std::string_view block) {
        Rank rank{};
        std::memcpy(&rank, block.data(), sizeof rank);
        Store(rank, block.substr(sizeof rank));
      });
}

void PeerCalls::Store(Rank rank, std::string_view encoded) {
  const std::lock_guard lock(mutex_);
  batches_[rank].push_back({store_.Append(encoded.data(), encoded.size()), encoded.size()});
}

std::string PeerCalls::Load(const Batch& batch) const {
  std::string encoded(batch.size, '\0');
  store_.Read(batch.place, encoded.data(), encoded.size());
  return encoded;
}

}  // namespace gpuprof
