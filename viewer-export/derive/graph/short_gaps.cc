#include "viewer-export/derive/graph/short_gaps.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace gpuprof {
namespace {

// A longer gap has enough samples of its own, and may truly differ from its like.
constexpr int64_t kMostSamples = 16;
constexpr uint64_t kFewestGaps = 3;
// A line or function with less than this part of a pool has no share to itself.
constexpr double kLeastShare = 0.05;
// A shorter gap goes to one share, which spares the graph several nodes for each launch.
constexpr int64_t kShortestDivided = 25'000;
// A sample draws its own gap out by one or two of these, and stands for those that are so much
// shorter.
constexpr int64_t kSampleCost = 30'000;

// Work that only some steps do makes their gaps longer. Each doubling has four classes of length,
// and none is narrower than a sample's cost.
uint64_t KeyOf(const ThreadGap& gap, int64_t less = 0) {
  const uint64_t length =
      std::max<int64_t>(gap.Length() - less, 0) + std::bit_ceil<uint64_t>(4 * kSampleCost);
  const int shift = std::bit_width(length) - 3;
  return Raw(KeyOfMeeting(Meeting::kThread, gap.tid, gap.place, shift, length >> shift));
}

}  // namespace

ShortGaps::ShortGaps(const ProcessGraph& graph, CostFinder& costs,
                     const Sequence<Witness>& witnesses, const Sorter<ThreadSpan>& spans)
    : costs_(costs) {
  witnesses.ForEach([&](const Witness& witness) {
    if (!gaps_) gaps_.emplace(spans, costs);
    const CommonTime time = graph.Common(witness.moment.end);
    const std::optional<ThreadGap> gap = gaps_->At(witness.moment.tid, time);
    if (gap && gap->start <= time && gap->Length() / kMostSamples <= witness.weight)
      Add(witness, time, *gap);
  });
  std::erase_if(pools_, [](const auto& entry) { return entry.second.gaps < kFewestGaps; });
  for (auto& [key, pool] : pools_) Divide(pool);
  gaps_.reset();
  if (!pools_.empty()) gaps_.emplace(spans, costs);
}

void ShortGaps::Add(const Witness& witness, CommonTime time, const ThreadGap& gap) {
  const Moment& moment = witness.moment;
  const Seen seen{moment.stack, moment.state, moment.call != nullptr ? moment.call->index + 1 : 0};
  const auto stands_for = static_cast<double>(witness.weight);
  uint64_t key = 0;
  for (const int64_t less : {int64_t{0}, kSampleCost, 2 * kSampleCost}) {
    if (const uint64_t previous = std::exchange(key, KeyOf(gap, less)); key == previous) continue;
    Pool& pool = pools_[key];
    Weight& weight = pool.weights.try_emplace(seen, moment, Weight()).first->second.second;
    weight.time += stands_for;
    weight.position += stands_for * (time - gap.start) / gap.Length();
    pool.sampled += stands_for;
    pool.gaps += std::exchange(pool.latest_gap, gap.start) != gap.start ? 1 : 0;
  }
}

void ShortGaps::Divide(Pool& pool) {
  std::map<Name, double> lines, functions;
  for (const auto& [seen, entry] : pool.weights) {
    const auto& [moment, weight] = entry;
    const Site& site = costs_.SiteOf(moment.call, moment.stack);
    lines[site.text] += weight.time;
    functions[site.without_line] += weight.time;
  }
  const double least = kLeastShare * pool.sampled;
  std::map<std::tuple<std::string_view, State, uint64_t>, Share> shares;
  for (const auto& [seen, entry] : std::exchange(pool.weights, {})) {
    const auto& [moment, weight] = entry;
    const Site& site = costs_.SiteOf(moment.call, moment.stack);
    const Name place = lines[site.text] >= least               ? site.text
                       : functions[site.without_line] >= least ? site.without_line
                                                               : Name();
    Share& share =
        shares[{place.View(), moment.state, costs_.TargetsOf(moment.stack, moment.call)}];
    share.weight.time += weight.time;
    share.weight.position += weight.position;
    share.stacks.push_back(
        {moment, std::llround(std::min<double>(share.weight.time, kMaxDuration))});
  }
  for (auto& [key, share] : shares) pool.shares.push_back(std::move(share));
  std::ranges::stable_sort(pool.shares, {}, [](const Share& share) {
    return share.weight.position / share.weight.time;
  });
}

// A gap is taken to be on the CPU for as much of its length as the earlier ones. What a share then
// gets too much or too little is made up for in the next.
void ShortGaps::Plan(Pool& pool, int64_t length) {
  const double on_cpu = pool.elapsed == 0 ? length : 1.0 * length * pool.given / pool.elapsed;
  pool.elapsed += length;
  for (Share& share : pool.shares)
    share.due =
        std::llround((pool.given + on_cpu) * share.weight.time / pool.sampled) - share.given;
  if (length >= kShortestDivided) return;
  const Share* neediest = &*std::ranges::max_element(pool.shares, {}, &Share::due);
  for (Share& share : pool.shares) share.due = &share == neediest ? length : 0;
}

// Multiples of the golden section pick each stack as often as its weight has it, without chance.
void ShortGaps::NextShare() {
  constexpr uint32_t kGoldenSection = 0x9E3779B9;
  const auto is_due = [](const Share& share) { return share.due > 0; };
  const auto next = std::ranges::find_if(pool_->shares, is_due);
  share_ = next != pool_->shares.end() ? &*next : &pool_->shares.back();
  if (std::ranges::count_if(pool_->shares, is_due) <= 1) share_->due = kMaxDuration;
  const double pick =
      std::ldexp(++share_->turns * kGoldenSection, -32) * share_->stacks.back().length;
  part_ = *std::ranges::lower_bound(share_->stacks, static_cast<int64_t>(pick), {}, &Part::length);
}

std::optional<ShortGaps::Part> ShortGaps::Take(Tid tid, CommonTime start, CommonTime end) {
  if (!gaps_) return std::nullopt;
  if (tid != gap_.tid || start >= gap_.end) {
    gap_ = gaps_->At(tid, start).value_or(ThreadGap());
    const auto found = pools_.find(KeyOf(gap_));
    pool_ = found != pools_.end() ? &found->second : nullptr;
    share_ = nullptr;
    if (pool_ != nullptr) Plan(*pool_, gap_.Length());
  }
  if (pool_ == nullptr) return std::nullopt;
  if (share_ == nullptr || share_->due <= 0) NextShare();
  part_.length = std::min(end - start, share_->due);
  share_->due -= part_.length;
  share_->given += part_.length;
  pool_->given += part_.length;
  return part_;
}

}  // namespace gpuprof
