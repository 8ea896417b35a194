#include "viewer-export/job/holdups.h"

#include "viewer-export/base/parallel.h"
#include "viewer-export/base/sorter.h"
#include "viewer-export/job/runs.h"
#include "viewer-export/model/mpi_calls.h"

namespace gpuprof {
namespace {

using Step = HoldupSearch::Step;
using Lock = HoldupSearch::Lock;

constexpr size_t kMostHomes = 16;

struct StepOrder {
  static auto KeyOf(const Step& step) {
    return std::tuple(step.number, step.number != 0 ? step.communicator : CommunicatorId{},
                      step.time, step.kind, step.rank, step.tid);
  }
  bool operator()(const Step& a, const Step& b) const { return KeyOf(a) < KeyOf(b); }
};

// Takes steps in order, and keeps the latest of each kind that a call may have waited for.
class Sweep {
 public:
  explicit Sweep(RankMail<Holdup>& holdups) : holdups_(holdups) {}

  void Add(const Step& step) {
    switch (step.kind) {
      case Step::Kind::kArrival:
        arrival_ = step;
        return;
      case Step::Kind::kRelease:
        return AddRelease(step);
      case Step::Kind::kReturn:
        returns_[step.rank] = step;
        return;
      case Step::Kind::kCall:
        return step.number != 0 ? EndCollective(step) : EndOneSided(step);
    }
  }
  void Flush() { holdups_.Flush(); }

 private:
  // Releases of a lock on one target or on all, and exclusive ones on one target or on any.
  using ReleaseKey = std::tuple<CommunicatorId, std::optional<Rank>, Lock>;

  void AddRelease(const Step& release) {
    constexpr size_t kMostReleases = 1 << 16;
    if (releases_.size() >= kMostReleases) releases_.clear();  // Most are of freed windows.
    releases_[{release.communicator, release.target, release.lock}] = release;
    if (release.lock == Lock::kExclusive) {
      releases_[{release.communicator, std::nullopt, Lock::kExclusive}] = release;
    }
  }

  void EndCollective(const Step& call) {
    if (arrival_.number == call.number && arrival_.communicator == call.communicator) {
      Report(call, arrival_, arrival_.time - call.since);
    }
  }

  // MPI may take a lock as late as in the call that gives it up. Two such calls overlap whichever
  // goes first, so the holder must also have asked first, or be done by the end.
  static bool MayHaveWaited(const Step& call, const Step& release) {
    return call.call_start == call.asked || release.asked < call.asked || release.done <= call.time;
  }

  void EndOneSided(const Step& call) {
    const Step* cause = nullptr;
    int64_t wait = 0;
    const auto consider = [&](const Step& step, int64_t time) {
      if (step.rank == call.rank || time <= wait) return;
      cause = &step;
      wait = time;
    };
    const auto consider_release = [&](std::optional<Rank> target, Lock lock) {
      const auto found = releases_.find({call.communicator, target, lock});
      if (found == releases_.end() || !MayHaveWaited(call, found->second)) return;
      consider(found->second, found->second.time - call.since);
    };
    if (call.lock != Lock::kNone) consider_release(call.target, Lock::kExclusive);
    if (call.lock == Lock::kExclusive) {
      consider_release(call.target, Lock::kShared);
      consider_release(std::nullopt, Lock::kShared);
    }
    const auto consider_return = [&](const Step& back) {
      consider(back, Absence{back.since, back.time}.HoldUp(call.since, call.time));
    };
    if (call.target) {
      const auto found = returns_.find(*call.target);
      if (found != returns_.end()) consider_return(found->second);
    } else if (call.lock != Lock::kNone && call.call_start == call.asked) {
      for (const auto& [rank, back] : returns_) consider_return(back);  // It asks them all.
    }
    if (cause != nullptr) Report(call, *cause, wait);
  }

  void Report(const Step& call, const Step& cause, int64_t wait) {
    if (wait < kJitter || cause.rank == call.rank) return;
    holdups_.Add(call.rank, {call.call_start, static_cast<uint64_t>(wait), call.tid, cause.rank});
    holdups_.Add(cause.rank, {cause.call_start, 0, cause.tid, call.rank});
  }

  RankMail<Holdup>::Writer holdups_;
  Step arrival_{};
  std::map<ReleaseKey, Step> releases_;
  std::map<Rank, Step> returns_;
};

}  // namespace

// With a root or with two members, the first and last arrivals tell all.
bool MayBeHeldUp(const Transfer& transfer) {
  const Label& label = *transfer.label;
  if (transfer.IsOneSided()) return label.communicator != CommunicatorId::kUnknown;
  return transfer.IsCollective() && !transfer.IsSynchronising() && !transfer.peer &&
         transfer.number.value_or(0) != 0 && label.communicator_size > 2 &&
         label.api != format::Api::kNccl;
}

void HoldupSearch::Writer::Add(const Communication& communication,
                               const Presence::Approach& approach) {
  const Call& call = communication.call;
  has_windows_ = has_windows_ || mpi::IsWindowCall(call.label->name);
  const bool returns = has_windows_ && approach.has_just_returned;
  if (!returns && std::ranges::none_of(communication.transfers, MayBeHeldUp)) return;
  const TraceClock& clock = trace_.clock;
  const Step step{.time = clock.ToCommon(call.end),
                  .call_start = clock.ToCommon(call.Start()),
                  .since = clock.ToCommon(approach.since),
                  .trace = index_,
                  .rank = trace_.process.rank,
                  .tid = call.tid,
                  .kind = Step::Kind::kCall};
  if (returns) {
    Step back = step;
    back.kind = Step::Kind::kReturn;
    back.since = approach.absence.left;
    back.time = approach.absence.back;
    Send(back);
  }
  for (const Transfer& transfer : communication.transfers) {
    if (!MayBeHeldUp(transfer)) continue;
    transfer.IsCollective() ? AddCollective(step, transfer) : AddOneSided(step, transfer);
  }
}

void HoldupSearch::Writer::AddCollective(Step step, const Transfer& collective) {
  step.communicator = collective.label->communicator;
  step.number = collective.number.value_or(0);
  if (collective.IsAwaited()) Send(step);
  step.kind = Step::Kind::kArrival;
  step.time = step.call_start;
  if (collective.starts) Send(step);
}

void HoldupSearch::Writer::AddOneSided(Step step, const Transfer& transfer) {
  step.communicator = transfer.label->communicator;
  step.target = transfer.peer;
  if (transfer.IsLock() && transfer.starts) {
    const bool is_exclusive = transfer.Is(Transfer::Type::kExclusiveLock);
    epochs_[{step.communicator, step.target}] = {is_exclusive ? Lock::kExclusive : Lock::kShared,
                                                 step.call_start};
  }
  auto found = epochs_.find({step.communicator, step.target});
  if (found == epochs_.end()) found = epochs_.find({step.communicator, std::nullopt});
  if (found == epochs_.end()) return Send(step);

  Epoch& epoch = found->second;
  step.lock = epoch.lock;
  step.asked = epoch.asked;
  Send(step);
  if (step.target && !found->first.second) epoch.accessed.insert(*step.target);
  if (!step.target) {
    Step with_one = step;
    for (const Rank target : std::exchange(epoch.accessed, {})) {
      with_one.target = target;
      Send(with_one);
    }
  }
  if (!transfer.IsLock() || transfer.starts) return;
  step.kind = Step::Kind::kRelease;
  step.done = std::exchange(step.time, step.call_start);
  Send(step);
  epochs_.erase(found);
}

void HoldupSearch::Writer::Send(const Step& step) {
  if (step.kind == Step::Kind::kCall && step.time - step.since < kJitter) return;
  steps_.Add(search_.homes_[step.number % search_.homes_.size()], step);
}

HoldupSearch::HoldupSearch(Traces traces) : traces_(traces) {
  for (size_t i = 0; i < kMostHomes; ++i) {
    homes_.push_back(traces[i * traces.size() / kMostHomes].process.rank);
  }
  homes_.erase(std::unique(homes_.begin(), homes_.end()), homes_.end());
}

void HoldupSearch::Finish(const Realignment& realignment, RankMail<Holdup>& holdups, Team& team) {
  steps_.Deliver(ShareOut(traces_, team.Size()), team);
  ParallelFor(homes_.size(), [&](size_t i) {
    Sorter<Step, StepOrder> steps;
    Realignment::Cursor clocks(realignment);
    steps_.ReadSorted(homes_[i], steps, [&](Step& step) {
      clocks.Apply(step.trace, step.time, step.call_start, step.since, step.asked, step.done);
    });
    Sweep sweep(holdups);
    steps.ForEach([&](const Step& step) { sweep.Add(step); });
    sweep.Flush();
  });
}

}  // namespace gpuprof
