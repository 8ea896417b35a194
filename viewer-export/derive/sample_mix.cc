#include "viewer-export/derive/sample_mix.h"

#include <algorithm>
#include <cmath>

namespace gpuprof {
namespace {

// Of the G-test, and as rare by chance as three standard deviations.
constexpr double kSignificant = 9;

// Kullback and Leibler's, of one coin from another.
double Divergence(double share, double expected) {
  const auto term = [](double p, double q) { return p > 0 && q > 0 ? p * std::log(p / q) : 0; };
  return term(share, expected) + term(1 - share, 1 - expected);
}

}  // namespace

void SampleMix::Add(const std::set<Name>& places, double weight, double squares) {
  for (const Name place : places) weights_[place] += weight;
  weight_ += weight;
  squares_ += squares;
}

void SampleMix::Merge(const SampleMix& other) {
  for (const auto& [place, weight] : other.weights_) weights_[place] += weight;
  weight_ += other.weight_;
  squares_ += other.squares_;
}

double SampleMix::ShareOf(Name place) const {
  const auto found = weights_.find(place);
  return found != weights_.end() ? found->second / weight_ : 0;
}

bool SampleMix::DiffersFrom(const SampleMix& other) const {
  const double count = Count(), their_count = other.Count();
  const auto differs = [&](const auto& entry) {
    const double ours = ShareOf(entry.first), theirs = other.ShareOf(entry.first);
    const double both = (count * ours + their_count * theirs) / (count + their_count);
    return 2 * (count * Divergence(ours, both) + their_count * Divergence(theirs, both)) >
           kSignificant;
  };
  return std::ranges::any_of(weights_, differs) || std::ranges::any_of(other.weights_, differs);
}

}  // namespace gpuprof
