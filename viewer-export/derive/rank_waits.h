// Finds, for the calls of one trace, how long each waited for another rank and which made others
// wait.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <tuple>
#include <unordered_map>
#include <utility>
#include <vector>

#include "viewer-export/job/matching.h"
#include "viewer-export/base/sorter.h"

namespace gpuprof {

// The other side of a transfer.
struct Counterpart {
  std::optional<uint32_t> peer;  // Of a message.
  uint32_t members = 0;          // Of a collective.
  // The order of the thread's previous call that kept the two in step. Its waits since then have
  // set it back.
  uint64_t in_step = 0;
  bool are_members_inferred = false;
};

// A call that met another rank.
struct Encounter {
  Call call;
  uint64_t order;  // In the trace.
  int64_t called_at;
  std::optional<StackId> launch_stack;  // Of the graph that replayed it.
  // When its thread last came back from a call that could wait. The time since then made it early
  // or late.
  std::optional<int64_t> free_since;
  uint64_t wait = 0;
  std::optional<uint32_t> awaited_rank;  // The one that came last.
  bool is_notable = false;               // That one was late by more than jitter.
  bool is_late = false;                  // This call was, for some other rank.
  // It did not return, or some other side is in no trace, so that it may have waited for longer.
  bool is_unmatched = false;
  std::optional<uint32_t> unseen_peer;

  Counterpart awaited{}, waiting{};  // Whom it waited for, and whom it was late for.

  uint64_t Unexplained() const { return is_unmatched ? call.end - call.Start() - wait : 0; }
  uint64_t InferredWait() const { return awaited.are_members_inferred ? wait : 0; }
  bool operator<(const Encounter& other) const { return order < other.order; }
};

inline std::optional<StackId> LaunchStackOf(const Communication& communication) {
  return communication.transfers.empty() ? std::nullopt : communication.transfers[0].launch_stack;
}

class RankWaits {
 public:
  using Deliver = std::function<void(const Encounter&)>;

  // The work is done once for all the reports that read a trace.
  class Subscription {
   public:
    Subscription() = default;
    // `deliver` gets, in order and once each, the calls that waited, or are notable, late or
    // unmatched.
    Subscription(const TraceContext& trace, Deliver deliver);

    void Add(const Communication& communication) {
      if (is_first_) waits_->Add(communication);
    }
    // From End. All have been delivered when it returns.
    void Finish() { std::exchange(waits_, nullptr)->Finish(); }

   private:
    bool is_first_ = false;
    RankWaits* waits_ = nullptr;
  };

  explicit RankWaits(const TraceFile& trace);

 private:
  // The own side of a message. Letters have the other.
  struct Side {
    MessageId message;
    Encounter encounter;
    bool arrives, waits;

    bool operator<(const Side& other) const { return message < other.message; }
  };
  // One transfer of a kernel of NCCL's.
  struct KernelPart {
    Call call;
    Transfer transfer;
    int64_t called_at;
    uint64_t kernel, part;

    bool operator<(const KernelPart& other) const {
      return std::tie(called_at, kernel, part) <
             std::tie(other.called_at, other.kernel, other.part);
    }
  };
  struct LetterOrder {
    bool operator()(const Letter& a, const Letter& b) const { return a.message < b.message; }
  };

  // When a thread last completed a transfer with each peer or communicator.
  struct Meetings {
    std::optional<int64_t> free_since;
    std::unordered_map<uint64_t, uint64_t> with_peers, in_communicators;
    uint64_t with_all = 0;
    uint32_t most_members = 0;

    uint64_t InStep(const Transfer& transfer) const;
    void Add(const Transfer& awaited, uint32_t members, uint64_t order);
  };

  CommunicatorSizes::Size SizeOf(const Transfer& transfer) const;
  void Add(const Communication& communication);
  void AddInOrder(const Communication& communication);
  void AddKernels();
  void Finish();
  void AddCollective(Encounter encounter, const Transfer& collective);
  void CompareArrivals(Encounter& encounter, const Transfer& collective, const Arrivals& all) const;
  void MatchMessages();
  void AddMessage(const Side& side, const Letter* arrival, const Letter* wait);

  const TraceFile& trace_;
  std::vector<Deliver> subscribers_;
  std::optional<ArrivalTable::Reader> arrivals_;
  std::map<std::pair<uint32_t, format::Api>, Meetings> threads_;
  uint64_t count_ = 0, kernel_count_ = 0;
  Sorter<KernelPart> kernel_parts_;
  Sorter<Side> sides_;
  Sorter<Encounter> encounters_;  // A call may be here once for each of its transfers.
};

}  // namespace gpuprof
