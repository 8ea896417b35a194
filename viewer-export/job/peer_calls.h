// What each rank must know of the other side of its messages.
#pragma once

#include <cstdint>
#include <optional>

#include "viewer-export/job/presence.h"
#include "viewer-export/job/rank_mail.h"
#include "viewer-export/model/transfer.h"

namespace gpuprof {

// Names a message, as one of the two ranks that it concerns sees it.
struct MessageId {
  CommunicatorId communicator;
  uint64_t number;
  Rank peer;
  uint32_t tag;
  bool is_outgoing;

  auto operator<=>(const MessageId&) const = default;

  // Empty for a collective, and where the trace does not say which message it is.
  static std::optional<MessageId> Of(const Transfer& transfer);
  MessageId AsPeerSeesIt(Rank own_rank) const {
    return {communicator, number, own_rank, tag, !is_outgoing};
  }
};

// A call in which the peer started the message, waited for it, or both.
struct PeerCall {
  MessageId message;
  CommonTime start, end;
  bool arrives, waits;
  int64_t polled = 0;  // For how long its thread had polled before `start`.
  Absence absence{};   // Since it started the message.
};

// The calls of each rank's peers, by that rank.
using PeerCalls = RankMail<PeerCall>;

}  // namespace gpuprof
