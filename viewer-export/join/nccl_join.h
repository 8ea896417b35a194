#pragma once

#include <cstdint>
#include <optional>
#include <unordered_map>
#include <vector>

#include "viewer-export/base/sorter.h"
#include "viewer-export/join/nccl_kernels.h"
#include "viewer-export/join/observer.h"

namespace gpuprof {

// Joins the transfers that NCCL's calls ask for to the kernels that carry them out. NCCL launches
// those inside the call or, for the calls of a group, inside the outermost ncclGroupEnd.
// A call that is captured into a graph runs nothing, and is passed over.
class NcclJoin {
 public:
  struct Losses {
    uint64_t untimed = 0;  // Transfers in the window whose kernel is not known.
  };

  NcclJoin(Window window, const Captures& captures, const NcclKernels& nccl_kernels)
      : window_(window), captures_(captures), nccl_kernels_(nccl_kernels) {}

  static bool Follows(const Label& range) { return range.domain.View() == "NCCL"; }

  // Takes the events of ranges and transfers, each after Pairing has, and kThreadEnd and kGap.
  void Add(const Event& event) {
    if (event.label->api == format::Api::kNccl || !threads_.empty()) Follow(event);
  }
  void Add(const Call& call);
  void Add(const Operation& operation);
  // Events of any thread are missing here.
  void OnLostEvents();

  // For a range that is ending. Null unless it is a call of NCCL's that asked for one.
  const Transfer* TransferOf(const Range& range) const;

  // Delivers every kernel, in the order of the launches.
  Losses Finish(EventHandler& output);

 private:
  struct Request {
    Transfer transfer;
    RunTime time;
  };
  struct Thread {
    std::optional<Request> latest;  // Until its range ends.
    std::vector<Request> unlaunched;
    uint64_t open_groups = 0;
    bool is_launching = false;  // It is in the range in which NCCL launches for `unlaunched`.
    uint32_t inner_ranges = 0;  // NCCL's, open inside that one.
    std::optional<Call> launch;
    bool has_other_launches = false;
  };
  struct Launched {
    Call launch;
    Request request;
    uint64_t order;

    bool operator<(const Launched& other) const {
      return std::tie(launch.correlation, order) < std::tie(other.launch.correlation, other.order);
    }
  };
  struct Kernel {
    CorrelationId correlation;
    RunTime start, end;

    bool operator<(const Kernel& other) const { return correlation < other.correlation; }
  };

  void Follow(const Event& event);
  void Ask(const Event& event);
  void Settle(Thread& thread);
  void GiveUp(Thread& thread);

  Window window_;
  const Captures& captures_;
  const NcclKernels& nccl_kernels_;
  std::unordered_map<Tid, Thread> threads_;  // Those with a transfer under way.
  Sorter<Launched> launched_;
  Sorter<Kernel> kernels_;
  uint64_t count_ = 0, unjoined_ = 0, kernel_count_ = 0;
  // Collectives that launched nothing, on communicators that may have only one rank.
  uint64_t maybe_alone_ = 0;
  bool traces_cuda_ = false;
};

}  // namespace gpuprof
