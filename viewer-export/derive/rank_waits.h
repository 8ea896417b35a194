// Finds, for the calls of one trace, how long each waited for another rank and which made others
// wait.
//
// The job's matching has told when every rank came to each transfer. A collective is looked up as
// its call is read: it waited until the last arrival that it needed. Messages are sorted by their
// ids, and set beside the peers' calls in the same order: a call waited until the other side
// arrived, and while it was away from MPI. The job's holdups tell the rest. A call with several
// transfers has waited for the longest of them, and one that ends a loop of polls since that began.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <tuple>
#include <utility>
#include <vector>

#include "viewer-export/base/sorter.h"
#include "viewer-export/derive/facts.h"
#include "viewer-export/derive/poll_loops.h"
#include "viewer-export/derive/transfer_key.h"
#include "viewer-export/job/matching.h"

namespace gpuprof {

// The other side of a transfer.
struct Counterpart {
  std::optional<Rank> peer;  // Of a message.
  uint32_t members = 0;      // Of a collective.
  bool are_members_inferred = false;
  // The order of the thread's previous call that kept the two in step. Its waits since then have
  // set it back.
  uint64_t in_step = 0;
};

// A call that communicates, as far as its own trace tells.
struct RankCall {
  Call call;
  uint64_t order;                       // In the trace.
  RunTime called_at;                    // Or when the thread began to do nothing but poll for it.
  std::optional<StackId> launch_stack;  // Of the graph that replayed it.
  // When its thread last came back from a call that could wait. The time since then made it early
  // or late.
  std::optional<RunTime> free_since;
  uint32_t key = 0;  // For KeyAt.
};

// What a call had to do with the timing of other ranks.
struct CallWait : RankCall {
  uint64_t wait = 0;
  std::optional<Rank> awaited_rank;  // The one that came last.
  bool is_notable = false;           // The awaited rank was late by more than jitter.
  bool is_late = false;              // Some other rank waited for this call.
  // It did not return, or some other side is in no trace, so that it may have waited for longer.
  bool is_unmatched = false;
  std::optional<Rank> unseen_peer;

  Counterpart awaited{}, waiting{};          // Whom it waited for, and whom it was late for.
  uint64_t in_polls = 0, between_polls = 0;  // The parts of `wait` that came before the call.
  uint32_t awaited_key = 0;                  // For KeyAt: of the transfer that it awaited.

  uint64_t WaitInCall() const { return wait - in_polls - between_polls; }
  uint64_t Unexplained() const { return is_unmatched ? call.end - call.Start() - WaitInCall() : 0; }
  uint64_t InferredWait() const { return awaited.are_members_inferred ? wait : 0; }
};

inline const std::optional<StackId>& LaunchStackOf(const Communication& communication) {
  static constexpr std::optional<StackId> kNone;
  return communication.transfers.empty() ? kNone : communication.transfers[0].launch_stack;
}

class RankWaits final : public TraceFact {
 public:
  static constexpr bool kIsShared = true;

  explicit RankWaits(Facts& facts) : job_(facts.Need({.matching = true})) {}

  // At End: in order and once each, the calls that waited, or are notable, late or unmatched.
  // `visit_polls` gets the waiting in the polls that led up to a call, before the call is visited.
  using VisitPolls = std::function<void(const CallWait&, const PolledWait&)>;
  void ForEach(const std::function<void(const CallWait&)>& visit,
               const VisitPolls& visit_polls = nullptr) const;

  // Keys are empty but for the splits that somebody has asked for, before the first trace.
  void KeepKeys(TransferSplits splits);
  const TransferKey& KeyAt(uint32_t index) const { return keys_[index]; }

  void Begin(const TraceContext& context) override;
  void OnCommunication(const Communication& communication) override;
  void OnPolls(const Polls& polls) override;
  void OnWait(const Wait& wait) override;
  void End() override;
  void ForgetTrace() override;

 private:
  // What one transfer adds to the CallWait of its call. `wait` counts from WaitsFrom.
  struct Finding {
    uint64_t order;
    Counterpart other{};
    uint32_t key = 0;
    bool is_notable = false, is_late = false, is_unmatched = false, is_peer_unseen = false;
    uint64_t wait = 0;
    std::optional<Rank> awaited_rank{};

    bool operator<(const Finding& later) const { return order < later.order; }
  };
  struct CallTimes {
    CommonTime since;  // As WaitsFrom.
    CommonTime start, end;
  };
  // The own side of a message. PeerCalls has the other.
  struct Side {
    MessageId message;
    CallTimes times;
    uint64_t order, in_step;
    uint32_t key;
    bool is_inferred, arrives, waits;
    bool has_just_returned;  // From an absence, after it had started the message.

    bool operator<(const Side& other) const { return message < other.message; }
  };
  struct MaybeHeldUp {
    Tid tid;
    RunTime start;
    Finding finding;

    bool operator<(const MaybeHeldUp& other) const {
      return std::pair(tid, start) < std::pair(other.tid, other.start);
    }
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
    std::map<Rank, uint64_t> with_peers;
    std::map<CommunicatorId, uint64_t> in_communicators;
    uint64_t with_all = 0, before_lock = 0;
    uint32_t most_members = 0;

    uint64_t InStep(const Transfer& transfer) const;
    void Add(const Transfer& awaited, uint32_t members, uint64_t order);
  };
  struct Thread : LastSyncs {
    Presence presence;
    std::vector<Polls> loop;  // Its polls since its latest call.
  };

  CommunicatorSizes::Size SizeOf(const Transfer& transfer) const;
  void AddInOrder(const Communication& communication);
  void AddTransfer(const RankCall& own, const CallTimes& times, const Transfer& transfer,
                   const Thread& thread, const Presence::Approach& approach);
  uint32_t IndexOf(const TransferKey& key);
  void AddKernels();
  void AddCollective(Finding own, const CallTimes& times, const Transfer& collective,
                     bool has_just_returned);
  void CompareArrivals(Finding& own, const CallTimes& times, const Transfer& collective,
                       const Arrivals& all) const;
  void CompareAbsence(Finding& own, const CallTimes& times, const Arrivals& all,
                      bool has_just_returned) const;
  void MatchMessages();
  void MatchHoldups();
  void AddMessage(const Side& side, const PeerCall* arrival, const PeerCall* wait,
                  const Absence& absence);
  CallWait TakeFindings(const RankCall& call);

  const Job& job_;
  const Trace* trace_ = nullptr;
  ClockCursor clock_;
  std::optional<ArrivalTable::Reader> arrivals_;
  std::map<std::pair<Tid, format::Api>, Thread> threads_;
  bool has_holdups_ = false, has_windows_ = false;
  TransferSplits splits_;
  std::vector<TransferKey> keys_{1};
  std::map<TransferKey, uint32_t> key_indexes_;
  PollLoops loops_;
  uint64_t count_ = 0, kernel_count_ = 0;
  Sorter<KernelPart> kernel_parts_;
  Sorter<Side> sides_;
  Sorter<MaybeHeldUp> may_be_held_up_;
  // `called_at` is when a call's loop of polls began, if it has one.
  Sequence<RankCall> calls_;
  Sorter<Finding> findings_;
  Sequence<CallWait> waits_;  // At End, it takes the place of those two.
};

}  // namespace gpuprof
