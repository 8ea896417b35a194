// A process records its transfers in its own terms, since it does not know the whole job. These
// types turn them into the job's. job/placement.h fills them in from all traces' memberships.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>

#include "viewer-export/model/ids.h"

namespace gpuprof {

// The job's ranks of the members of one communicator or process group.
struct GroupRanks {
  uint32_t size = 0;
  std::map<uint32_t, Rank> recorded;
  std::optional<Rank> first;  // If the members are consecutive ranks, also those without a trace.

  std::optional<Rank> Of(uint64_t member) const {
    if (member >= size) return std::nullopt;
    if (first) return static_cast<Rank>(Raw(*first) + member);
    const auto found = recorded.find(member);
    return found != recorded.end() ? std::optional(found->second) : std::nullopt;
  }
};

// The groups that one process is in.
struct Groups {
  struct Group {
    CommunicatorId id;  // In the job.
    std::shared_ptr<const GroupRanks> ranks;
  };

  // Every MPI world gives its communicators the same ids. If this one's is not kWorld, they are all
  // mixed with it.
  std::optional<Group> mpi_world;
  std::map<CommunicatorId, Group> others;  // By the id that was recorded.
};

}  // namespace gpuprof
