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
#include "viewer-export/model/transfer.h"

namespace gpuprof {

// Names a message, as one of the two ranks that it concerns sees it.
struct MessageId {
  uint64_t communicator, number;
  uint32_t peer, tag;
  bool is_outgoing;

  auto operator<=>(const MessageId&) const = default;

  // Empty for a collective, and where the trace does not say which message it is.
  static std::optional<MessageId> Of(const Transfer& transfer);
  MessageId AsPeerSeesIt(uint32_t own_rank) const {
    return {communicator, number, own_rank, tag, !is_outgoing};
  }
};

// A call in which the peer started the message, waited for it, or both.
struct Letter {
  MessageId message;
  int64_t start, end;
  bool arrives, waits;
};

class Mailboxes {
 public:
  // From any thread, until the first read.
  void Post(uint32_t rank, std::span<const Letter> letters);
  // In batches, in no order.
  void Read(uint32_t rank, const std::function<void(std::span<const Letter>)>& visit) const;
  // Sends each rank's letters to the member of the team in whose share its traces are.
  void Deliver(std::span<const std::span<const TraceFile>> shares, Team& team);

 private:
  struct Batch {
    uint64_t place, size;
  };

  void Store(uint32_t rank, std::string_view encoded);
  std::string Load(const Batch& batch) const;

  std::mutex mutex_;
  std::map<uint32_t, std::vector<Batch>> batches_;
  SpillBuffer letters_;
};

}  // namespace gpuprof
