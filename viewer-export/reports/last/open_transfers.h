#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>

#include "viewer-export/model/joined_events.h"

namespace gpuprof {

// "rank 3", "ranks 0-2,5", or for a list too long to read "512 ranks (0,2,4,...)".
std::string BrieflyRanks(const std::set<Rank>& ranks);

// "MPI_Allreduce #812"
std::string Numbered(Name call, std::optional<uint64_t> number);

// The other sides of the messages that `transfers` start: "from rank 3 (tag 7)", "to ranks 1-2".
// Or the target of a one-sided call: "on rank 1", "for the lock on rank 1".
std::string DescribePeers(std::span<const Transfer> transfers);

// The non-blocking transfers of a process that have started and not ended. A call that waits does
// not say for which until it returns.
class OpenTransfers {
 public:
  void Add(Name call, Transfer transfer, int64_t count = 1);
  // As DescribePeers, and then the oldest collective. Either the requests, or the epochs in which
  // windows are exposed.
  std::string Describe(bool of_epochs) const;

 private:
  struct Key {
    CommunicatorId communicator;
    format::TransferType type;
    std::optional<Rank> peer;
    std::optional<uint32_t> tag;
    std::optional<uint64_t> collective;

    auto operator<=>(const Key&) const = default;
  };
  struct Open {
    Transfer transfer;
    Name call;
    int64_t count = 0;  // Negative where an end, on another thread, was read before its start.
  };

  std::map<Key, Open> open_;
  bool overflowed_ = false;
};

// The locks on windows that a process has got and not given up.
class HeldLocks {
 public:
  void Add(const Call& call, const Transfer& transfer);
  std::string Describe() const;  // "the lock on rank 0 and a shared lock on all ranks"

 private:
  struct Held {
    Transfer lock;
    RunTime since;
    int64_t count = 0;  // As in OpenTransfers.
  };

  std::map<std::pair<CommunicatorId, std::optional<Rank>>, Held> locks_;
};

}  // namespace gpuprof
