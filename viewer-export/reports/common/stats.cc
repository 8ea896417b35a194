#include "viewer-export/reports/common/stats.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>
#include <utility>

namespace gpuprof {
namespace {

// With 64 buckets to an octave, a bucket's middle is within 0.8% of all that it holds.
constexpr int kBucketBits = 6;

size_t BucketOf(uint64_t value) {
  const int shift = std::max(0, static_cast<int>(std::bit_width(value)) - kBucketBits - 1);
  return (static_cast<size_t>(shift) << kBucketBits) + (value >> shift);
}

uint64_t StartOf(size_t bucket) {
  const size_t shift = std::max<size_t>(1, bucket >> kBucketBits) - 1;
  return (bucket - (shift << kBucketBits)) << shift;
}

uint64_t MiddleOf(size_t bucket) {
  return StartOf(bucket) + (StartOf(bucket + 1) - StartOf(bucket)) / 2;
}

// A bin is made of whole buckets, which keeps its count exact.
Bin EmptyBinAround(size_t bucket, int per_octave) {
  const auto number_of = [&](size_t other) {
    const uint64_t start = StartOf(other);
    return start == 0 ? -1 : static_cast<int>(per_octave * std::log2(start));
  };
  const int number = number_of(bucket);
  size_t first = bucket, end = bucket + 1;
  while (first > 0 && number_of(first - 1) == number) --first;
  while (number_of(end) == number) ++end;
  return {StartOf(first), StartOf(end), 0};
}

}  // namespace

void Stats::Add(uint64_t value) {
  if (count_ == kExactValues) MoveToBuckets();
  ++count_;
  total_ += value;
  sum_of_squares_ += Uint128{value} * value;
  min_ = std::min(min_, value);
  max_ = std::max(max_, value);
  if (IsExact()) {
    data_.push_back(value);
  } else {
    AddToBucket(BucketOf(value), 1);
  }
}

void Stats::AddRepeated(uint64_t value, uint64_t times) {
  for (; times != 0 && IsExact(); --times) Add(value);
  if (times == 0) return;
  Add(value);
  count_ += --times;
  total_ += value * times;
  sum_of_squares_ += Uint128{value} * value * times;
  AddToBucket(BucketOf(value), times);
}

void Stats::AddSummed(uint64_t count, uint64_t total, uint64_t least, uint64_t most) {
  count = std::min<uint64_t>(count, UINT32_MAX);
  if (count >= 2 && most <= total && least <= total - most) {
    // The three are rounded apart, and with two values no third takes up the difference.
    if (count == 2) most = total - least;
    Add(least);
    Add(most);
    count -= 2;
    total -= least + most;
  }
  if (count == 0) return;
  AddRepeated(total / count + 1, total % count);
  AddRepeated(total / count, count - total % count);
}

void Stats::Merge(const Stats& other) {
  if (other.IsExact()) {
    for (uint64_t value : other.data_) Add(value);
    return;
  }
  if (IsExact()) MoveToBuckets();
  count_ += other.count_;
  total_ += other.total_;
  sum_of_squares_ += other.sum_of_squares_;
  min_ = std::min(min_, other.min_);
  max_ = std::max(max_, other.max_);
  for (size_t bucket = 0; bucket < other.data_.size(); ++bucket) {
    AddToBucket(bucket, other.data_[bucket]);
  }
}

void Stats::Serialise(Archive& archive) {
  archive(sum_of_squares_, count_, total_, min_, max_, data_);
}

void Stats::MoveToBuckets() {
  for (uint64_t value : std::exchange(data_, {})) AddToBucket(BucketOf(value), 1);
}

void Stats::AddToBucket(size_t bucket, uint64_t count) {
  if (bucket >= data_.size()) data_.resize(bucket + 1);
  data_[bucket] += count;
}

uint64_t Stats::ValueAt(uint64_t index, std::vector<uint64_t>& values) const {
  if (IsExact()) {
    std::ranges::nth_element(values, values.begin() + index);
    return values[index];
  }
  size_t bucket = 0;
  for (; index >= data_[bucket]; ++bucket) index -= data_[bucket];
  return std::clamp(MiddleOf(bucket), min_, max_);
}

uint64_t Stats::Quantile(double fraction) const {
  std::vector<uint64_t> values = ExactValues();
  return Quantile(fraction, values);
}

uint64_t Stats::Quantile(double fraction, std::vector<uint64_t>& values) const {
  if (count_ == 0) return 0;
  const double position = fraction * (count_ - 1);
  const auto below = static_cast<uint64_t>(position);
  const uint64_t low = ValueAt(below, values),
                 high = ValueAt(std::min(below + 1, count_ - 1), values);
  return low + std::llround((high - low) * (position - below));
}

uint64_t Stats::StandardDeviation() const {
  if (count_ < 2) return 0;
  // Centred in integers, since floating point would cancel the digits that matter.
  const Uint128 centre = total_ / count_;
  const Uint128 about_centre = sum_of_squares_ - 2 * centre * total_ + count_ * centre * centre;
  const auto excess = static_cast<double>(total_ % count_);
  const double squares = static_cast<double>(about_centre) - excess * excess / count_;
  return std::llround(std::sqrt(std::max(0.0, squares) / (count_ - 1)));
}

Histogram Stats::Bins() const {
  constexpr size_t kMostBins = 20;
  std::map<size_t, uint64_t> buckets;
  for (size_t i = 0; i < data_.size(); ++i) {
    if (IsExact()) {
      ++buckets[BucketOf(data_[i])];
    } else if (data_[i] != 0) {
      buckets[i] = data_[i];
    }
  }
  std::map<int, uint64_t> octaves;
  for (const auto& [bucket, count] : buckets) octaves[std::bit_width(StartOf(bucket))] += count;

  for (int per_octave = 8;; per_octave /= 2) {
    Histogram bins;
    for (const auto& [bucket, count] : buckets) {
      if (bins.empty() || StartOf(bucket) >= bins.back().to) {
        // Outliers must not use up the bins that show the shape of the rest.
        const bool is_rare = octaves[std::bit_width(StartOf(bucket))] * 50 < count_;
        bins.push_back(EmptyBinAround(bucket, is_rare ? 1 : per_octave));
      }
      bins.back().count += count;
    }
    if (bins.size() <= kMostBins || per_octave == 1) return bins;
  }
}

std::vector<Column> Stats::Columns(const std::vector<Column>& more) {
  using enum Unit;
  std::vector<Column> columns{{"count", kNumber},
                              {"total_ns", kNanoseconds},
                              Column{"mean_ns", kNanoseconds}.Expendable(2),
                              Column{"median_ns", kNanoseconds}.Expendable(6),
                              Column{"p95_ns", kNanoseconds}.Expendable(8),
                              Column{"min_ns", kNanoseconds}.Expendable(7),
                              Column{"max_ns", kNanoseconds}.Expendable(4),
                              Column{"stddev_ns", kNanoseconds}.Expendable(9),
                              {"percent", kPercent}};
  columns.insert(columns.end(), more.begin(), more.end());
  return columns;
}

void Stats::AppendTo(Row& row, double percent) const {
  std::vector<uint64_t> values = ExactValues();
  row.insert(row.end(),
             {count_, total_, Mean(total_, count_), Quantile(0.5, values), Quantile(0.95, values),
              std::min(min_, max_), max_, StandardDeviation(), percent});
}

}  // namespace gpuprof
