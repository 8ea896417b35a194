#pragma once

#include <cstdint>
#include <vector>

#include "viewer-export/base/archive.h"
#include "viewer-export/reports/common/table.h"

namespace gpuprof {

// Statistics of durations in bounded memory. The result does not depend on the order in which
// values are added or merged.
class Stats {
 public:
  static constexpr size_t kExactValues = 10'000;

  void Add(uint64_t value);
  // Values of which only this is known. Those between the extremes are taken to be equal.
  void AddSummed(uint64_t count, uint64_t total, uint64_t least, uint64_t most);
  void Merge(const Stats& other);
  void Serialise(Archive& archive);

  uint64_t Count() const { return count_; }
  uint64_t Total() const { return total_; }
  // Interpolates between neighbours. Exact up to kExactValues values, and within 1% beyond.
  uint64_t Quantile(double fraction) const;
  // Of a sample: divides by one less than the count.
  uint64_t StandardDeviation() const;
  // Exact counts on a logarithmic scale: 8 bins to a doubling, or 4, 2 or 1 where more than 20
  // would be in use. A doubling with under 2% of the values is one bin.
  Histogram Bins() const;

  // The columns from `count` to `percent`, followed by `more`.
  static std::vector<Column> Columns(const std::vector<Column>& more = {});
  void AppendTo(Row& row, double percent) const;

 private:
  bool IsExact() const { return count_ <= kExactValues; }
  void AddRepeated(uint64_t value, uint64_t times);
  void MoveToBuckets();
  void AddToBucket(size_t bucket, uint64_t count);
  // `values` is a copy of `data_` while IsExact, which these reorder.
  uint64_t Quantile(double fraction, std::vector<uint64_t>& values) const;
  uint64_t ValueAt(uint64_t index, std::vector<uint64_t>& values) const;
  std::vector<uint64_t> ExactValues() const { return IsExact() ? data_ : std::vector<uint64_t>(); }

  Uint128 sum_of_squares_ = 0;
  uint64_t count_ = 0, total_ = 0, min_ = UINT64_MAX, max_ = 0;
  // The values while IsExact, then the counts of logarithmic buckets.
  std::vector<uint64_t> data_;
};

// Rounded to the nearest, and 0 for a count of 0.
inline uint64_t Mean(uint64_t total, uint64_t count) {
  return count == 0 ? 0 : total / count + (total % count >= count - count / 2);
}

}  // namespace gpuprof
