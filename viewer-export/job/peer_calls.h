// What each rank must know of the other side of its messages.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "viewer-export/base/spill_buffer.h"
#include "viewer-export/base/team.h"
#include "viewer-export/model/trace.h"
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
};

// The calls of each rank's peers, by that rank.
class PeerCalls {
 public:
  // From any thread, until the first read.
  void Add(Rank rank, std::span<const PeerCall> calls);
  // In batches, in no order.
  void Read(Rank rank, const std::function<void(std::span<const PeerCall>)>& visit) const;
  // Sends each rank's calls to the member of the team in whose share its traces are.
  void Deliver(std::span<const Traces> shares, Team& team);

 private:
  struct Batch {
    uint64_t place, size;
  };

  void Store(Rank rank, std::string_view encoded);
  std::string Load(const Batch& batch) const;

  std::mutex mutex_;
  std::map<Rank, std::vector<Batch>> batches_;
  SpillBuffer store_;
};

}  // namespace gpuprof
