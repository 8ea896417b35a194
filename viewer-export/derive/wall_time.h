// The wall time of one rank's threads by state and site, with what their waits were for.
//
// Threads of all the rank's processes explain each other, so the rows are whole only at EndRank. A
// parked wait stops being parked for as long as a thread that is not parked waits for it. A worker
// of OpenMP's that has no work is at the barrier of its creator's region, for as long as that is in
// one.
#pragma once

#include <map>
#include <unordered_map>
#include <vector>

#include "viewer-export/derive/grouping.h"
#include "viewer-export/derive/thread_states.h"
#include "viewer-export/derive/wake_chains.h"

namespace gpuprof {

// What other threads were doing during some waits.
class WaitCauses {
 public:
  struct Cause {
    Name site, thread;  // `thread` says so if there were several.
    State state;
    uint64_t time;
    bool is_inferred;
  };

  void Add(const Cause& cause);
  void Merge(const WaitCauses& other);
  void Serialise(Archive& archive) { archive(times_); }
  // The site with the most time.
  std::optional<Cause> Largest() const;

 private:
  std::map<std::tuple<Name, Name, State, bool>, uint64_t> times_;
};

struct WallKey {
  RowKey row;  // Its own keys are the state's name and the site.
  State state;
  bool leads, is_parked, is_in_openmp;
  Name region;
  // These two only of a thread that leads.
  StackActivity doing;
  Name mpi_call;

  bool operator==(const WallKey&) const = default;
  struct Hash {
    size_t operator()(const WallKey& key) const { return RowKey::Hash()(key.row) + key.is_parked; }
  };
};

struct WallRow {
  WallKey key;
  uint64_t time = 0, unparked = 0;
  WaitCauses causes;

  uint64_t Parked() const { return key.is_parked ? time - std::min(unparked, time) : 0; }
};

// Of all threads of an OpenMP team, for as long as its first is in a region.
struct TeamTime {
  uint64_t all = 0;
  std::map<Name, uint64_t> waits;  // By site. That at the region's end has the region's.

  void Add(const WallKey& key, uint64_t time) {
    all += time;
    if (key.state == State::kBarrier) waits[key.row.own[1]] += time;
  }
  void Merge(const TeamTime& other) {
    all += other.all;
    for (const auto& [site, time] : other.waits) waits[site] += time;
  }
};
using RegionTimes = std::map<Name, TeamTime>;  // By the line that begins each.

class StepTimes;

class WallTime final : public Fact {
 public:
  // Is told at End of each wait, or of the time and number of several short ones.
  using WaitListener = std::function<void(const RowKey& row, uint64_t time, uint32_t waits)>;

  WallTime(Facts& facts, const RowOptions& options);

  void Listen(WaitListener listener) { listener_ = std::move(listener); }
  // The threads of the trace that the verdict is about, at End.
  size_t Leaders() const { return is_errand_ ? 0 : states_.Leaders(); }
  // Of the rank, at EndRank. Several may have the same RowKey.
  const std::vector<WallRow>& Rows() const { return rows_; }
  const RegionTimes& Regions() const { return regions_; }  // Likewise.

  void Begin(const TraceContext& context) override;
  void OnPipeUse(const PipeUse& use) override { chains_.Add(use); }
  void End() override;
  void EndRank() override;
  void ForgetRank() override;
  void Merge(Fact& other) override;
  void Serialise(Archive& /*archive*/) override {}

 private:
  uint32_t RowOf(const WallKey& key);
  WallKey KeyOf(const ThreadMoment& moment);
  Name DescribeThread(Tid tid) const;

  const Job& job_;
  ThreadStates& states_;
  Grouping& grouping_;
  const StepTimes* steps_;  // Null unless rows are split by step.
  WaitListener listener_;
  const TraceContext* context_ = nullptr;
  bool is_errand_ = false;  // The trace is of a short process, such as a compiler.

  RegionTimes regions_;
  std::vector<WallRow> rows_;
  std::unordered_map<WallKey, uint32_t, WallKey::Hash> row_numbers_;
  WakeChains chains_;
  std::map<Tid, std::pair<HostTime, Name>> thread_names_;  // That of the latest image with the id.
};

}  // namespace gpuprof
