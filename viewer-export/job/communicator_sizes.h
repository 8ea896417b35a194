// The sizes of NCCL's communicators, which NCCL does not always tell.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>

#include "viewer-export/model/label.h"

namespace gpuprof {

struct CommunicatorSizes {
  struct Size {
    uint32_t members = 0;
    bool is_inferred = false;  // There may be more, of which nothing was recorded.
  };
  struct Evidence {
    uint32_t told = 0;
    uint32_t seen = 0;  // Processes that ran a kernel for it.
  };
  std::map<CommunicatorId, Evidence> communicators;

  // For the transfers of one process, whose sizes are then merged with those of the others.
  void Add(const Label& transfer) {
    if (transfer.api != format::Api::kNccl || transfer.communicator == CommunicatorId::kUnknown)
      return;
    Evidence& own = communicators[transfer.communicator];
    own = {std::max(own.told, transfer.communicator_size), 1};
  }
  void Merge(const CommunicatorSizes& other) {
    for (const auto& [id, theirs] : other.communicators) {
      Evidence& all = communicators[id];
      all = {std::max(all.told, theirs.told), all.seen + theirs.seen};
    }
  }

  // `told` is what the transfer's own label says.
  Size Of(CommunicatorId communicator, uint32_t told) const {
    const auto found = told == 0 ? communicators.find(communicator) : communicators.end();
    if (found == communicators.end()) return {told};
    if (found->second.told != 0) return {found->second.told};
    return {std::max(found->second.seen, 2U), true};  // One rank alone needs no kernel.
  }
  uint64_t InferredCount() const {
    return std::ranges::count(communicators, 0U, [](const auto& one) { return one.second.told; });
  }
};

}  // namespace gpuprof
