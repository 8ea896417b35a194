// How some samples are divided among lines, functions and the like.
#pragma once

#include <map>
#include <set>

#include "viewer-export/base/name.h"

namespace gpuprof {

class SampleMix {
 public:
  // Adds samples that lie in all of `places`, by the sums of their weights and of their squares.
  void Add(const std::set<Name>& places, double weight, double squares);
  void Merge(const SampleMix& other);

  double Weight() const { return weight_; }
  double ShareOf(Name place) const;
  // Whether some place's share differs by more than chance explains.
  bool DiffersFrom(const SampleMix& other) const;

 private:
  // So many samples of equal weight would tell as much.
  double Count() const { return squares_ == 0 ? 0 : weight_ * weight_ / squares_; }

  std::map<Name, double> weights_;
  double weight_ = 0, squares_ = 0;
};

}  // namespace gpuprof
