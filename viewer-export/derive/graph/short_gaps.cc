#include "viewer-export/derive/graph/short_gaps.h"

#include <cmath>
#include <map>
#include <vector>

namespace gpuprof {
namespace {

// A longer gap has enough samples of its own, and may truly differ from its like.
constexpr size_t kMostSamples = 16;

}  // namespace

// Calls `visit(call before, call after, samples)` for each short one.
template <typename Visit>
void ShortGaps::ForEachGap(Visit visit) const {
  Item before{};
  std::vector<Item> samples;
  items_.ForEach([&](const Item& item) {
    const bool follows = before.is_call && before.tid == item.tid;
    if (follows && item.start < before.start + before.length) return;
    if (!item.is_call) {
      if (follows && samples.size() <= kMostSamples) samples.push_back(item);
      return;
    }
    if (follows && samples.size() <= kMostSamples) visit(before, item, samples);
    before = item;
    samples.clear();
  });
}

void ShortGaps::ShareOut(CostFinder& costs, const std::function<void(const Share&)>& visit) {
  struct Profile {
    std::map<uint64_t, double> weights;  // By targets.
    double total = 0;
  };
  std::map<std::pair<StackId, StackId>, Profile> profiles;
  items_.Sort();
  ForEachGap([&](const Item& before, const Item& after, const std::vector<Item>& samples) {
    for (const Item& sample : samples) {
      Profile& profile = profiles[{before.stack, after.stack}];
      profile.weights[costs.TargetsOf(sample.stack, nullptr)] += sample.length;
      profile.total += sample.length;
    }
  });
  ForEachGap([&](const Item& before, const Item& after, const std::vector<Item>& /*samples*/) {
    const auto found = profiles.find({before.stack, after.stack});
    if (found == profiles.end()) return;
    const CommonTime start = before.start + before.length;
    Share share{before.tid, start, start};
    double weight = 0;
    for (const auto& [targets, part] : found->second.weights) {
      weight += part;
      share.start = share.end;
      share.end = std::min(
          after.start, start + std::llround(weight / found->second.total * (after.start - start)));
      share.targets = targets;
      if (share.end > share.start) visit(share);
    }
  });
}

}  // namespace gpuprof
