// Finds, for the calls of one trace, how long each waited for another rank and which made others
// wait.
//
// The job's matching has told when every rank came to each transfer. A collective is looked up as
// its call is read: it waited until the last arrival that it needed. Messages are sorted by their
// ids, and set beside the peers' calls in the same order: a call waited until the other side
// arrived. A call with several transfers has waited for the longest of them.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <tuple>
#include <unordered_map>
#include <utility>
#include <vector>

#include "viewer-export/base/sorter.h"
#include "viewer-export/derive/facts.h"
#include "viewer-export/job/matching.h"

namespace gpuprof {

// The other side of a transfer.
struct Counterpart {
  std::optional<Rank> peer;  // Of a message.
  uint32_t members = 0;      // Of a collective.
  // The order of the thread's previous call that kept the two in step. Its waits since then have
  // set it back.
  uint64_t in_step = 0;
  bool are_members_inferred = false;
};

// A call, and what it had to do with the timing of other ranks.
struct CallWait {
  Call call;
  uint64_t order;  // In the trace.
  RunTime called_at;
  std::optional<StackId> launch_stack;  // Of the graph that replayed it.
  // When its thread last came back from a call that could wait. The time since then made it early
  // or late.
  std::optional<RunTime> free_since;
  uint64_t wait = 0;
  std::optional<Rank> awaited_rank;  // The one that came last.
  bool is_notable = false;           // The awaited rank was late by more than jitter.
  bool is_late = false;              // Some other rank waited for this call.
  // It did not return, or some other side is in no trace, so that it may have waited for longer.
  bool is_unmatched = false;
  std::optional<Rank> unseen_peer;

  Counterpart awaited{}, waiting{};  // Whom it waited for, and whom it was late for.

  uint64_t Unexplained() const { return is_unmatched ? call.end - call.Start() - wait : 0; }
  uint64_t InferredWait() const { return awaited.are_members_inferred ? wait : 0; }
  bool operator<(const CallWait& other) const { return order < other.order; }
};

inline std::optional<StackId> LaunchStackOf(const Communication& communication) {
  return communication.transfers.empty() ? std::nullopt : communication.transfers[0].launch_stack;
}

class RankWaits final : public TraceFact {
 public:
  explicit RankWaits(Facts& facts) : job_(facts.Need({.matching = true})) {}

  // At End: in order and once each, the calls that waited, or are notable, late or unmatched.
  void ForEach(const std::function<void(const CallWait&)>& visit) const;

  void Begin(const TraceContext& context) override;
  void OnCommunication(const Communication& communication) override;
  void End() override;
  void ForgetTrace() override;

 private:
  // The own side of a message. PeerCalls has the other.
  struct Side {
    MessageId message;
    CallWait own;
    bool arrives, waits;

    bool operator<(const Side& other) const { return message < other.message; }
  };
  // One transfer of a kernel of NCCL's.
  struct KernelPart {
    Call call;
    Transfer transfer;
    RunTime called_at;
    uint64_t kernel, part;

    bool operator<(const KernelPart& other) const {
      return std::tie(called_at, kernel, part) <
             std::tie(other.called_at, other.kernel, other.part);
    }
  };
  struct PeerCallOrder {
    bool operator()(const PeerCall& a, const PeerCall& b) const { return a.message < b.message; }
  };

  // When a thread last completed a transfer with each peer or communicator.
  struct LastSyncs {
    std::optional<RunTime> free_since;
    std::unordered_map<Rank, uint64_t> with_peers;
    std::unordered_map<CommunicatorId, uint64_t> in_communicators;
    uint64_t with_all = 0;
    uint32_t most_members = 0;

    uint64_t InStep(const Transfer& transfer) const;
    void Add(const Transfer& awaited, uint32_t members, uint64_t order);
  };

  CommunicatorSizes::Size SizeOf(const Transfer& transfer) const;
  void AddInOrder(const Communication& communication);
  void AddKernels();
  void AddCollective(CallWait own, const Transfer& collective);
  void CompareArrivals(CallWait& own, const Transfer& collective, const Arrivals& all) const;
  void MatchMessages();
  void AddMessage(const Side& side, const PeerCall* arrival, const PeerCall* wait);

  const Job& job_;
  const Trace* trace_ = nullptr;
  std::optional<ArrivalTable::Reader> arrivals_;
  std::map<std::pair<Tid, format::Api>, LastSyncs> threads_;
  uint64_t count_ = 0, kernel_count_ = 0;
  Sorter<KernelPart> kernel_parts_;
  Sorter<Side> sides_;
  Sorter<CallWait> waits_;  // A call may be here once for each of its transfers.
};

}  // namespace gpuprof
