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

// Each doubling has four classes, and none is narrower than a sample's cost.
int ClassOf(int64_t length) {
  const uint64_t raised = std::max<int64_t>(length, 0) + std::bit_ceil<uint64_t>(4 * kSampleCost);
  const int shift = std::bit_width(raised) - 3;
  return 4 * shift + static_cast<int>(raised >> shift);
}

MeetingKey KeyOf(Tid tid, uint64_t place, int length_class) {
  return KeyOfMeeting(Meeting::kThread, tid, place, length_class);
}

}  // namespace

ShortGaps::ShortGaps(const ProcessGraph& graph, CostFinder& costs,
                     const Sequence<Witness>& witnesses, const Sorter<ThreadSpan>& spans)
    : costs_(costs) {
  Places places;
  witnesses.ForEach([&](const Witness& witness) {
    if (!gaps_) gaps_.emplace(spans, costs);
    const CommonTime time = graph.Common(witness.moment.end);
    const std::optional<ThreadGap> gap = gaps_->At(witness.moment.tid, time);
    if (gap && gap->start <= time && gap->Length() / kMostSamples <= witness.weight)
      Add(witness, time, *gap, places);
  });
  for (; !places.empty(); places.erase(places.begin())) {
    auto& [key, classes] = *places.begin();
    FormPools(key.first, key.second, classes);
  }
  gaps_.reset();
  if (!pools_.empty()) gaps_.emplace(spans, costs);
}

void ShortGaps::Add(const Witness& witness, CommonTime time, const ThreadGap& gap, Places& places) {
  const Moment& moment = witness.moment;
  const Seen seen{moment.stack, moment.state, moment.call != nullptr ? moment.call->index + 1 : 0};
  const auto whole = static_cast<double>(witness.weight), third = whole / 3;
  const Weight weight{third, third * whole, third * (time - gap.start) / gap.Length()};
  std::map<int, Samples>& classes = places[{gap.tid, gap.place}];
  for (const int costs : {0, 1, 2}) {
    Samples& samples = classes[ClassOf(gap.Length() - costs * kSampleCost)];
    samples.weights.try_emplace(seen, moment, Weight()).first->second.second.Add(weight);
    if (samples.gaps.size() < kFewestGaps) samples.gaps.insert(gap.start);
  }
}

SampleMix ShortGaps::MixOf(const Samples& samples) {
  SampleMix mix;
  for (const auto& [seen, entry] : samples.weights) {
    const auto& [moment, weight] = entry;
    const Place& place = costs_.PlaceOf(moment.call, moment.stack);
    mix.Add({place.site.text, place.site.without_line, place.callee, Name(StateName(moment.state))},
            weight.time, weight.squares);
  }
  return mix;
}

void ShortGaps::Samples::Merge(Samples& other) {
  weights.merge(other.weights);
  for (const auto& [seen, entry] : other.weights) weights.at(seen).second.Add(entry.second);
  mix.Merge(other.mix);
  gaps.merge(other.gaps);
}

void ShortGaps::FormPools(Tid tid, uint64_t place, std::map<int, Samples>& classes) {
  for (auto& [length_class, samples] : classes) samples.mix = MixOf(samples);
  for (auto next = classes.begin(); next != classes.end();) {
    auto& [first, samples] = *next++;
    for (; next != classes.end() && !samples.mix.DiffersFrom(next->second.mix); ++next)
      samples.Merge(next->second);
    if (samples.gaps.size() < kFewestGaps) continue;
    pools_.push_back(PoolOf(samples));
    for (int length_class = first; length_class <= std::prev(next)->first; ++length_class)
      pools_by_key_[KeyOf(tid, place, length_class)] = &pools_.back();
  }
}

ShortGaps::Pool ShortGaps::PoolOf(const Samples& samples) {
  Pool pool{.sampled = samples.mix.Weight()};
  std::map<std::tuple<std::string_view, State, uint64_t>, Share> shares;
  for (const auto& [seen, entry] : samples.weights) {
    const auto& [moment, weight] = entry;
    const Site& site = costs_.PlaceOf(moment.call, moment.stack).site;
    const Name place = samples.mix.ShareOf(site.text) >= kLeastShare           ? site.text
                       : samples.mix.ShareOf(site.without_line) >= kLeastShare ? site.without_line
                                                                               : Name();
    Share& share =
        shares[{place.View(), moment.state, costs_.TargetsOf(moment.stack, moment.call)}];
    share.weight.Add(weight);
    share.stacks.emplace_back(share.weight.time, moment);
  }
  for (auto& [key, share] : shares) pool.shares.push_back(std::move(share));
  std::ranges::stable_sort(pool.shares, {}, [](const Share& share) {
    return share.weight.position / share.weight.time;
  });
  return pool;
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
  const double pick = std::ldexp(++share_->turns * kGoldenSection, -32) * share_->weight.time;
  part_.moment =
      std::ranges::lower_bound(share_->stacks, pick, {}, &std::pair<double, Moment>::first)->second;
}

std::optional<ShortGaps::Part> ShortGaps::Take(Tid tid, CommonTime start, CommonTime end) {
  if (!gaps_) return std::nullopt;
  if (tid != gap_.tid || start >= gap_.end) {
    gap_ = gaps_->At(tid, start).value_or(ThreadGap());
    const auto found = pools_by_key_.find(KeyOf(tid, gap_.place, ClassOf(gap_.Length())));
    pool_ = found != pools_by_key_.end() ? found->second : nullptr;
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
