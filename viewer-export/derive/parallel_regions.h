// How well the threads of each OpenMP region share its work, over all ranks.
#pragma once

#include <map>

#include "viewer-export/derive/wall_time.h"

namespace gpuprof {

class ParallelRegions final : public Fact {
 public:
  // Summed over a team's threads, for as long as its first is in the region.
  struct Times {
    uint64_t all = 0, waiting = 0;
  };

  // The result is the same for all options, so those of the `wall` report spare a second pass.
  ParallelRegions(Facts& facts, const RowOptions& options)
      : wall_(facts.Get<WallTime>(options.WithoutSite())) {}

  // `region` is the line that begins it.
  Times Of(Name region) const {
    const auto found = regions_.find(region);
    return found != regions_.end() ? found->second : Times();
  }

  void EndRank() override {
    if (wall_.LargestTeam() < 2) return;
    for (const WallRow& row : wall_.Rows()) {
      if (row.key.region.Empty()) continue;
      Times& times = regions_[row.key.region];
      times.all += row.key.is_of_worker ? 0 : row.time * wall_.LargestTeam();
      times.waiting += row.key.state == State::kBarrier ? row.time : 0;
    }
  }
  void Merge(Fact& other) override {
    for (const auto& [region, times] : static_cast<ParallelRegions&>(other).regions_) {
      regions_[region].all += times.all;
      regions_[region].waiting += times.waiting;
    }
  }
  void Serialise(Archive& archive) override { archive(regions_); }

 private:
  const WallTime& wall_;
  std::map<Name, Times> regions_;
};

}  // namespace gpuprof
