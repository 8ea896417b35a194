#include "viewer-export/reports/diff/percentiles.h"

#include <fmt/core.h>

#include <cmath>
#include <numeric>

#include "viewer-export/reports/diff/profile.h"

namespace gpuprof {
namespace {

// Of the shorter run. Counts compare only between blocks of one size, so the longer run has more,
// of which an evenly spread sample is taken.
constexpr uint64_t kBlocks = 20, kMostBlocks = 200;
constexpr double kRankSumErrors = 2;  // Of the rank sum, on one side.
constexpr double kStep = 1.0025;      // The ratio of one threshold to the next.
constexpr double kLeastBeyond = 3;    // So many are expected where 95% of runs have at least one.

int64_t StepOf(uint64_t duration) {
  return std::llround(std::log(static_cast<double>(duration) + 1) / std::log(kStep));
}

class Blocks {
 public:
  Blocks(const Latencies& latencies, uint64_t size)
      : lowest_(StepOf(latencies.stats.Quantile(0))),
        steps_(StepOf(latencies.stats.Quantile(1)) - lowest_ + 1) {
    const uint64_t all = latencies.Count() / size, taken = std::min(all, kMostBlocks);
    at_least_.assign(taken, std::vector<uint32_t>(steps_ + 1));
    uint64_t index = 0;
    latencies.in_order.ForEach([&](const Latencies::Instance& instance) {
      const uint64_t block = index++ / size, place = block * taken / all;
      if (block >= all || (block + 1) * taken / all == place) return;
      ++at_least_[place][std::clamp<int64_t>(StepOf(instance.duration) - lowest_, 0, steps_ - 1)];
    });
    for (auto& counts : at_least_) {
      std::partial_sum(counts.rbegin(), counts.rend(), counts.rbegin());
    }
  }

  // For each block, how many of its durations lie above this step.
  std::vector<uint32_t> Above(int64_t step) const {
    std::vector<uint32_t> above;
    above.reserve(at_least_.size());
    const int64_t next = std::clamp<int64_t>(step + 1 - lowest_, 0, steps_);
    for (const auto& counts : at_least_) above.push_back(counts[next]);
    return above;
  }

 private:
  int64_t lowest_, steps_;
  std::vector<std::vector<uint32_t>> at_least_;  // By block and step.
};

// Mann and Whitney's test, with the variance that the ties leave.
bool IsClearlyMore(const std::vector<uint32_t>& more, const std::vector<uint32_t>& fewer) {
  std::vector<uint32_t> all = more;
  all.insert(all.end(), fewer.begin(), fewer.end());
  std::ranges::sort(all);
  const auto from_middle = [&](uint32_t count) {
    const auto ties = std::ranges::equal_range(all, count);
    return static_cast<double>((ties.begin() - all.begin()) - (all.end() - ties.end())) / 2;
  };
  double sum = 0, squares = 0;
  for (const uint32_t count : more) sum += from_middle(count);
  for (const uint32_t count : all) squares += std::pow(from_middle(count), 2);
  const double variance = squares * more.size() * fewer.size() / all.size() / (all.size() - 1);
  return sum > kRankSumErrors * std::sqrt(variance);
}

uint64_t NoiseOf(uint64_t slow, const Blocks& slow_blocks, uint64_t fast,
                 const Blocks& fast_blocks) {
  // It ends, since all of one run and none of the other is above thresholds that go far enough.
  int64_t steps = 0;
  while (!IsClearlyMore(slow_blocks.Above(StepOf(slow) - steps),
                        fast_blocks.Above(StepOf(fast) + steps))) {
    ++steps;
  }
  return std::llround(slow * (1 - std::pow(kStep, -2.0 * steps)));
}

}  // namespace

uint64_t PercentileChange::CountNeeded() const {
  const double rarer_side = std::min(percentile, 100 - percentile) / 100;
  return std::max<uint64_t>(kBlocks, std::llround(kLeastBeyond / rarer_side));
}

std::string PercentileChange::PercentileName() const { return fmt::format("p{:g}", percentile); }

std::vector<PercentileChange> ComparePercentiles(const Latencies& before, const Latencies& after,
                                                 std::span<const double> percentiles) {
  std::vector<PercentileChange> changes;
  for (const double percentile : percentiles) {
    const uint64_t from = before.stats.Quantile(percentile / 100);
    const uint64_t to = after.stats.Quantile(percentile / 100);
    changes.push_back(
        {before.range, percentile, from, to, std::max(from, to), before.Count(), after.Count()});
  }
  const uint64_t size = std::min(before.Count(), after.Count()) / kBlocks;
  if (size == 0) return changes;
  const Blocks blocks_a(before, size), blocks_b(after, size);
  for (PercentileChange& change : changes) {
    change.noise = change.after >= change.before
                       ? NoiseOf(change.after, blocks_b, change.before, blocks_a)
                       : NoiseOf(change.before, blocks_a, change.after, blocks_b);
    change.noise = std::max<uint64_t>(change.noise, std::llround(kDrift * change.before));
  }
  return changes;
}

}  // namespace gpuprof
