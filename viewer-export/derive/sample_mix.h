// How some samples are divided among lines, functions and the like.
#pragma once

#include <map>
#include <set>

#include "viewer-export/base/name.h"

namespace gpuprof {

class SampleMix {
 public:
  // Adds `part` of a sample that lies in all of `places`.
  void Add(const std::set<Name>& places, double weight, double part);
  void Merge(const SampleMix& other);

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
