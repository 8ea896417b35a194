// What each rank must know of the other side of its messages.
#pragma once

#include <cstdint>
#include <optional>
#include <tuple>

#include "viewer-export/job/presence.h"
#include "viewer-export/job/rank_mail.h"
#include "viewer-export/job/realignment.h"
#include "viewer-export/model/transfer.h"

namespace gpuprof {

// Names a message, as one of the two ranks that it concerns sees it.
struct MessageId {
  CommunicatorId communicator;
  uint64_t number;
  uint32_t tag;  // It changes most often, and so packs best in the low half of a word.
  Rank peer;
  bool is_outgoing;

  bool operator==(const MessageId&) const = default;
  auto operator<=>(const MessageId& other) const {
    return std::tie(communicator, number, peer, tag, is_outgoing) <=>
           std::tie(other.communicator, other.number, other.peer, other.tag, other.is_outgoing);
  }

  // Empty for a collective, and where the trace does not say which message it is.
  static std::optional<MessageId> Of(const Transfer& transfer);
  MessageId AsPeerSeesIt(Rank own_rank) const {
    return {communicator, number, tag, own_rank, !is_outgoing};
  }
};

// A call in which the peer started the message, waited for it, or both.
struct PeerCall {
  MessageId message;
  CommonTime start, end;
  bool arrives, waits;
  TraceIndex trace;
  int64_t polled = 0;  // For how long its thread had polled before `start`.
  Absence absence{};   // Its thread's latest.
};

// The calls of each rank's peers, by that rank.
using PeerCalls = RankMail<PeerCall>;

}  // namespace gpuprof
