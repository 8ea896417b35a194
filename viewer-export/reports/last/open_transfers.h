#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>

#include "viewer-export/model/transfer.h"

namespace gpuprof {

// "rank 3", "ranks 0-2,5", or for a list too long to read "512 ranks (0,2,4,...)".
std::string BrieflyRanks(const std::set<Rank>& ranks);

// "MPI_Allreduce #812"
std::string Numbered(Name call, std::optional<uint64_t> number);

// The other sides of the messages that `transfers` start: "from rank 3 (tag 7)", "to ranks 1-2".
std::string DescribePeers(std::span<const Transfer> transfers);

// The non-blocking transfers of a process that have started and not ended. A call that waits does
// not say for which until it returns.
class OpenTransfers {
 public:
  void Add(Name call, const Transfer& transfer, int64_t count = 1);
  // As DescribePeers, and then the oldest collective.
  std::string Describe() const;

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

}  // namespace gpuprof
