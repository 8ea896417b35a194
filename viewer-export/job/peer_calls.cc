#include "viewer-export/job/peer_calls.h"

#include <array>
#include <cstring>

#include "viewer-export/input/gprof/wire.h"

namespace gpuprof {
namespace {

// A job's letters fill a temporary file. As differences from the previous they take a fifth as
// much.
using Numbers = std::array<uint64_t, 6>;

std::string Encode(std::span<const Letter> letters) {
  std::string encoded;
  Numbers previous{};
  for (const auto& [message, start, end, arrives, waits] : letters) {
    const Numbers numbers{
        message.communicator,
        message.number,
        message.peer,
        uint64_t{message.tag} << 3 | message.is_outgoing << 2 | arrives << 1 | uint64_t{waits},
        static_cast<uint64_t>(start),
        static_cast<uint64_t>(end)};
    char bytes[numbers.size() * protozero::max_varint_length];
    size_t size = 0;
    for (size_t i = 0; i < numbers.size(); ++i) {
      size += protozero::add_varint_to_buffer(bytes + size,
                                              protozero::encode_zigzag64(numbers[i] - previous[i]));
    }
    encoded.append(bytes, size);
    previous = numbers;
  }
  return encoded;
}

std::vector<Letter> Decode(std::string_view encoded) {
  std::vector<Letter> letters;
  Numbers numbers{};
  for (Varints differences(encoded); !differences.Empty();) {
    for (uint64_t& number : numbers) number += differences.NextDelta();
    const auto [communicator, number, peer, bits, start, end] = numbers;
    letters.push_back({{communicator, number, static_cast<uint32_t>(peer),
                        static_cast<uint32_t>(bits >> 3), (bits & 4) != 0},
                       static_cast<int64_t>(start),
                       static_cast<int64_t>(end),
                       (bits & 2) != 0,
                       (bits & 1) != 0});
  }
  return letters;
}

}  // namespace

std::optional<MessageId> MessageId::Of(const Transfer& transfer) {
  if (!transfer.IsSend() && !transfer.IsReceive()) return std::nullopt;
  if (!transfer.number || !transfer.peer) return std::nullopt;
  return MessageId{transfer.label->communicator, *transfer.number, *transfer.peer,
                   transfer.tag.value_or(0), transfer.IsSend()};
}

void Mailboxes::Post(uint32_t rank, std::span<const Letter> letters) {
  Store(rank, Encode(letters));
}

void Mailboxes::Read(uint32_t rank,
                     const std::function<void(std::span<const Letter>)>& visit) const {
  const auto found = batches_.find(rank);
  if (found == batches_.end()) return;
  for (const Batch& batch : found->second) visit(Decode(Load(batch)));
}

void Mailboxes::Deliver(std::span<const std::span<const TraceFile>> shares, Team& team) {
  // A block is a rank, and then a batch of its letters.
  team.Exchange(
      [&](const Team::Send& send) {
        for (size_t member = 0; member < shares.size(); ++member) {
          if (member == team.Index()) continue;
          for (const TraceFile& trace : shares[member]) {
            const auto mailbox = batches_.extract(trace.process.rank);
            if (!mailbox) continue;
            const std::string rank(reinterpret_cast<const char*>(&mailbox.key()), sizeof(uint32_t));
            for (const Batch& batch : mailbox.mapped()) send(member, rank + Load(batch));
          }
        }
      },
      [&](std::string_view block) {
        uint32_t rank = 0;
        std::memcpy(&rank, block.data(), sizeof rank);
        Store(rank, block.substr(sizeof rank));
      });
}

void Mailboxes::Store(uint32_t rank, std::string_view encoded) {
  const std::lock_guard lock(mutex_);
  batches_[rank].push_back({letters_.Append(encoded.data(), encoded.size()), encoded.size()});
}

std::string Mailboxes::Load(const Batch& batch) const {
  std::string encoded(batch.size, '\0');
  letters_.Read(batch.place, encoded.data(), encoded.size());
  return encoded;
}

}  // namespace gpuprof
