#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "viewer-export/join/observer.h"
#include "viewer-export/reports/last/last_state.h"
#include "viewer-export/reports/last/open_transfers.h"
#include "viewer-export/symbols/stack_names.h"

namespace gpuprof {

// The functions of the user's code, outermost first, or else the innermost named one. Never empty.
std::vector<Name> UserFunctions(const Stack& stack);

// Keeps the latest of each kind of event of one thread. The kinds may come in any order.
class ThreadTail {
 public:
  struct Process {
    const TraceContext& context;
    const OpenTransfers& open_transfers;
    RunTime end;
    size_t stack_depth;  // 0 for whole stacks.
  };

  void AddRange(const Range& range, StackId stack);
  void AddCall(const Call& call, std::span<const Transfer> transfers);  // Of CUDA or MPI.
  void AddEarlierCollective(const Transfer& latest, RunTime time);
  // After all the others.
  void AddReplayedCollective(const Transfer& last, RunTime time, bool has_finished);
  void AddPolls(const Call& polls);
  void AddQueries(const Call& queries);
  void AddWait(const Call& wait, Name function);
  void AddSample(const Sample& sample, std::span<const Name> functions);
  void AddUnreported(const Call& launch);
  void End(RunTime time) { ended_at_ = std::max(ended_at_, time); }

  bool HasEnded() const { return ended_at_ != RunTime::kMin && ended_at_ >= seen_at_; }
  bool IsInside() const { return open_call_ || open_range_ || open_nccl_; }
  bool IsBlocked() const { return wait_ && wait_->open; }
  bool HasUnreported() const { return unreported_ != 0; }
  bool Communicates() const { return communicates_; }
  bool Launches() const { return launches_; }

  // All but who it is, and its weight.
  LastState StateAtEnd(const Process& process) const;

 private:
  struct OpenRange {
    Name name;
    Position first;
    StackId stack;
  };
  // Where the thread was last seen, and from when.
  struct Sighting {
    Stack stack;
    std::optional<RunTime> since;
  };
  struct Visit {
    Name function;
    RunTime since;
  };

  void NoteCollectives(Name call, std::span<const Transfer> transfers, RunTime time, bool is_open);
  bool FindCall(const Process& process, LastState& state, Sighting& seen) const;
  void FindCode(const Process& process, LastState& state, Sighting& seen) const;

  RunTime seen_at_ = RunTime::kMin, ended_at_ = RunTime::kMin;
  bool communicates_ = false, launches_ = false;

  std::optional<OpenRange> open_range_, open_nccl_;  // The innermost of the program's, and NCCL's.
  std::optional<Call> open_call_;
  std::vector<Transfer> open_transfers_;  // Of the open call of MPI's or NCCL's.
  std::optional<Call> returned_;          // The latest call to return.
  RunTime left_mpi_at_ = RunTime::kMin;
  std::optional<Call> polls_, queries_;  // Of MPI and of CUDA, stretched back over earlier ones.
  std::optional<Call> wait_;
  Visit waiting_in_{};
  std::optional<Sample> sample_;
  std::vector<Visit> sampled_in_;  // Outermost first.
  Name collective_;
  RunTime collective_at_ = RunTime::kMin;
  std::optional<uint64_t> collective_number_;
  uint64_t unreported_ = 0;
  const Label* latest_unreported_ = nullptr;
  bool has_unreported_nccl_ = false;
};

}  // namespace gpuprof
