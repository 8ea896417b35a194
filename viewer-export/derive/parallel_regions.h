// How well the threads of each OpenMP region share its work, over all ranks.
#pragma once

#include "viewer-export/derive/wall_time.h"

namespace gpuprof {

class ParallelRegions final : public Fact {
 public:
  // The result is the same for all options, so those of the `wall` report spare a second pass.
  ParallelRegions(Facts& facts, const RowOptions& options)
      : wall_(facts.Get<WallTime>(options.WithoutSite())) {}

  // `region` is the line that begins it.
  TeamTime Of(Name region) const {
    const auto found = regions_.find(region);
    return found != regions_.end() ? found->second : TeamTime();
  }

  void EndRank() override { Add(wall_.Regions()); }
  void Merge(Fact& other) override { Add(static_cast<ParallelRegions&>(other).regions_); }
  void Serialise(Archive& archive) override { archive(regions_); }

 private:
  void Add(const RegionTimes& more) {
    for (const auto& [region, time] : more) regions_[region].Merge(time);
  }

  const WallTime& wall_;
  RegionTimes regions_;
};

}  // namespace gpuprof
