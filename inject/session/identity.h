// Who this process is: the groups that it joins, and the processes that it descends from. The
// reader finds ranks and runs from those. Here they only decide what GPROF_RANKS leaves out.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <vector>

#include "collector/format/membership.h"

namespace gpuprof {

// Records that the process has joined a group, and decides its `gives_rank`. For a spawned world,
// `parents` is the number of processes that spawned it. It may wait briefly for the writer.
void JoinGroup(format::Membership membership, uint32_t parents = 0);
// The process is several members of one group, so it cannot have its rank from `library`.
void RetractRank(format::Library library);
// The job's size, as far as the process knows. 0 if it does not.
uint32_t WorldSize();

// Whether the trace is to be kept, if nothing more is learnt.
bool IsWanted();
// The process has learnt a rank that GPROF_RANKS lacks, or was forked by one that had.
bool IsLeftOut();

std::vector<uint32_t> Ancestors();
// Does not allocate.
void ResetIdentityInChild(pid_t parent);

// The last three are for start-up, since they change the environment.
void InheritAncestors();
// Whether GPROF_RANKS has the rank that an ancestor had learnt when it started this process.
std::optional<bool> InheritChoice(bool has_chosen_ranks);
// For a launcher, whose children are ranks of their own.
void DisownDescendants();

}  // namespace gpuprof
