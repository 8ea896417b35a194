#include "viewer-export/export/html/chart.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <nlohmann/json.hpp>
#include <numeric>

namespace gpuprof::html {
namespace {

constexpr int64_t kBins = 4096;
constexpr size_t kMostLanes = 64;
constexpr size_t kMostCells = 32768;  // Lanes times bins, in the page.

size_t PlaceOf(int64_t bin) { return bin & (kBins - 1); }

}  // namespace

void Chart::Add(const Source& source, size_t layer, RunTime from, RunTime to, double level) {
  int64_t start = Raw(from);
  const int64_t end = Raw(to);
  if (end <= start) return;
  if (Empty()) {
    start_ = start;
    end_ = start + 1;
  }
  const int64_t new_start = std::min(start_, start), new_end = std::max(end_, end);
  while (((new_end - 1) >> shift_) - (new_start >> shift_) >= kBins) WidenBins();
  start_ = new_start;
  end_ = new_end;

  Lane& lane = LaneOf(source);
  lane.start = std::min(lane.start, start);
  lane.end = std::max(lane.end, end);
  while (start < end) {
    const int64_t bin = start >> shift_, until = std::min(end, (bin + 1) << shift_);
    lane.layers[layer][PlaceOf(bin)] += level * static_cast<double>(until - start);
    start = until;
  }
}

Chart::Lane& Chart::LaneOf(const Source& source) {
  if (!Empty() && lanes_.back().last == source) return lanes_.back();
  if (Empty() || lanes_.back().sources == sources_per_lane_) {
    if (lanes_.size() == kMostLanes) PairLanes();
    lanes_.push_back({source, source, 0, INT64_MAX, INT64_MIN, {layers_, Series(kBins)}});
  }
  lanes_.back().last = source;
  ++lanes_.back().sources;
  return lanes_.back();
}

void Chart::PairLanes() {
  std::vector<Lane> pairs;
  for (size_t i = 0; i < lanes_.size(); i += 2) {
    Lane& pair = pairs.emplace_back(std::move(lanes_[i]));
    const Lane& next = lanes_[i + 1];
    pair.last = next.last;
    pair.sources += next.sources;
    pair.start = std::min(pair.start, next.start);
    pair.end = std::max(pair.end, next.end);
    for (size_t layer = 0; layer < layers_; ++layer) {
      Series& sum = pair.layers[layer];
      std::ranges::transform(sum, next.layers[layer], sum.begin(), std::plus());
    }
  }
  lanes_ = std::move(pairs);
  sources_per_lane_ *= 2;
}

void Chart::WidenBins() {
  for (Lane& lane : lanes_) {
    for (Series& series : lane.layers) {
      Series wider(kBins);
      for (int64_t bin = FirstBin(); bin <= LastBin(); ++bin) {
        wider[PlaceOf(bin >> 1)] += series[PlaceOf(bin)];
      }
      series = std::move(wider);
    }
  }
  ++shift_;
}

Json Chart::ToJson() {
  while (lanes_.size() * (LastBin() - FirstBin() + 1) > kMostCells) WidenBins();
  Json lanes = Json::array();
  for (const Lane& lane : lanes_) lanes.push_back(ToJson(lane));
  return {{"name", name_},
          {"start", FirstBin() << shift_},
          {"binWidth", int64_t{1} << shift_},
          {"lanes", std::move(lanes)}};
}

Json Chart::ToJson(const Lane& lane) const {
  const double full = std::ldexp(static_cast<double>(lane.sources), shift_);
  Json totals, layers;
  for (const Series& series : lane.layers) {
    totals.push_back(std::llrint(std::reduce(series.begin(), series.end())));
    Json& bins = layers.emplace_back();
    for (int64_t bin = FirstBin(); bin <= LastBin(); ++bin) {
      // In thousandths. Rounding never makes a bin look empty.
      const double time = series[PlaceOf(bin)];
      bins.push_back(time > 0 ? std::llrint(std::max(1.0, 1000 * time / full)) : 0);
    }
  }
  return {{"ranks", {lane.first.rank, lane.last.rank}},
          {"device", lane.first.device ? Json(*lane.first.device) : Json()},
          {"gpuId", Text(lane.first.gpu_id.View())},
          {"sources", lane.sources},
          {"start", lane.start},
          {"end", lane.end},
          {"totals", std::move(totals)},
          {"layers", std::move(layers)}};
}

}  // namespace gpuprof::html
