#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <optional>
#include <string>

#include "viewer-export/model/event.h"

namespace gpuprof {

// A send, receive or collective that a call starts or completes, as trace.proto describes it.
struct Transfer {
  const Label* label;  // Has its type and communicator.
  std::optional<uint64_t> number;
  std::optional<Rank> peer;  // A rank of the job. Of a collective, its root.
  std::optional<uint32_t> tag;
  uint64_t bytes;
  bool starts;  // Or else it ends.
  // Of one that a graph replays. Its call has the stack that captured it.
  std::optional<StackId> launch_stack{};

  static Transfer Of(const Event& event) {
    using format::Field;
    return {event.label,
            event.Find(Field::kSeq),
            event.Find<Rank>(Field::kPeer),
            event.Find<uint32_t>(Field::kPayload),
            event.Get(Field::kBytes),
            event.kind == format::Kind::kTransferStart};
  }

  bool IsSend() const { return label->transfer == format::TransferType::kSend; }
  bool IsReceive() const { return label->transfer == format::TransferType::kReceive; }
  bool IsSynchronising() const { return label->transfer == format::TransferType::kSynchronising; }
  bool IsCollective() const {
    return IsSynchronising() || label->transfer == format::TransferType::kCollective;
  }
  // The call does not return until this is done. A blocking receive's end says so, not its start.
  bool IsAwaited() const { return !starts || (label->blocking && !IsReceive()); }
  // The call brings this side to the transfer. A blocking receive's end says so, with its source.
  bool Arrives() const { return IsReceive() && label->blocking ? !starts : starts; }
  // Each transfer's bytes count once: a receive's when it ends, and the others' when they start.
  uint64_t CountedBytes() const { return starts != IsReceive() ? bytes : 0; }
};

// "world", or the id in hexadecimal.
inline std::string CommunicatorName(CommunicatorId communicator) {
  return communicator == CommunicatorId::kWorld ? "world" : fmt::format("{:#x}", communicator);
}

}  // namespace gpuprof
