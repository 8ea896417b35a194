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

#include "viewer-export/job/gpu_survey.h"
#include "viewer-export/job/shared_gpu.h"
#include "viewer-export/join/observer.h"
#include "viewer-export/base/sorter.h"
#include "viewer-export/base/team.h"

namespace gpuprof {

class JobGpus {
 public:
  using IsSelected = std::function<bool(uint32_t rank)>;

  // Gives each of a run's traces the JobGpus of them all. Only the events of processes that share a
  // GPU are read, and only on the hosts of selected ranks. Deliver must follow.
  static std::shared_ptr<JobGpus> Find(std::span<TraceFile> traces, Window window,
                                       const IsSelected& is_selected, Team& team);
  // Brings each shared GPU's work to the members of the team in whose share one of its ranks is.
  void Deliver(std::span<const std::span<const TraceFile>> shares, Team& team);

  // The lowest number that the processes of `rank`, or of any rank, call the GPU by. Those that ran
  // nothing on it count only if none did.
  std::optional<uint32_t> NumberOf(Name id, std::optional<uint32_t> rank) const;
  // Null unless several processes ran work on it.
  const SharedGpu* SharedOf(Name id) const;

 private:
  struct User {
    uint32_t rank, number;
    bool works;
  };
  struct Users {
    std::map<Name, std::vector<User>> by_gpu;

    void Merge(const Users& other);
  };
  // An operation or a capture.
  struct Stretch {
    int64_t start, end;
    uint32_t gpu;  // An index into `shared_`.
    uint32_t rank;
    uint64_t is_work;

    bool operator<(const Stretch& other) const {
      return std::tie(gpu, start, rank) < std::tie(other.gpu, other.start, other.rank);
    }
  };
  using Output = std::function<void(std::span<const Stretch>)>;

  void ListShared();
  void ReadStretches(const TraceFile& trace, const std::map<uint32_t, SeenGpu>& seen, Window window,
                     const Output& output) const;
  std::vector<std::vector<size_t>> ReadersOfShared(
      std::span<const std::span<const TraceFile>> shares) const;
  void Store(Sorter<Stretch>& stretches);

  Users users_;
  std::map<Name, uint32_t> shared_indexes_;
  std::vector<SharedGpu> shared_;
  Sorter<Stretch> undelivered_;
  SpillBuffer store_;
};

}  // namespace gpuprof
