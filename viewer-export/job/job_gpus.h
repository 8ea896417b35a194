// Which processes of a run use the same GPU.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <tuple>
#include <vector>

#include "viewer-export/base/sorter.h"
#include "viewer-export/base/team.h"
#include "viewer-export/job/shared_gpu.h"
#include "viewer-export/model/trace.h"

namespace gpuprof {

class JobGpus {
 public:
  // Reads the events only of processes whose surveys show that they share a GPU. Deliver must
  // follow.
  JobGpus(Traces traces, Window window, Team& team);
  JobGpus(const JobGpus&) = delete;
  // Brings each shared GPU's work to the members of the team in whose share one of its ranks is.
  void Deliver(std::span<const Traces> shares, Team& team);

  // The lowest number that the processes of `rank`, or of any rank, call the GPU by. Those that ran
  // nothing on it count only if none did.
  std::optional<DeviceId> NumberOf(Name id, std::optional<Rank> rank) const;
  // Null unless several processes ran work on it.
  const SharedGpu* SharedOf(Name id) const;

 private:
  struct User {
    Rank rank;
    DeviceId number;
    bool works;
  };
  // An operation or a capture.
  struct Stretch {
    RunTime start, end;
    uint32_t gpu;  // An index into `shared_`.
    Rank rank;
    uint64_t is_work;

    bool operator<(const Stretch& other) const {
      return std::tie(gpu, start, rank) < std::tie(other.gpu, other.start, other.rank);
    }
  };
  using Output = std::function<void(std::span<const Stretch>)>;

  void ListShared();
  void ReadStretches(const Trace& trace, Window window, const Output& output) const;
  std::vector<std::vector<size_t>> ReadersOfShared(std::span<const Traces> shares) const;
  void Store(Sorter<Stretch>& stretches);

  std::map<Name, std::vector<User>> users_;  // By GPU.
  std::map<Name, uint32_t> shared_indexes_;
  std::vector<SharedGpu> shared_;
  Sorter<Stretch> undelivered_;
  SpillBuffer store_;
};

}  // namespace gpuprof
