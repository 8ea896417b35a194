#include "collector/format/clock_map.h"

#include <algorithm>

namespace gpuprof::format {
namespace {

double Slope(ClockPair first, ClockPair second) {
  if (second.ticks <= first.ticks) return 1;
  return static_cast<double>(second.ns - first.ns) /
         static_cast<double>(second.ticks - first.ticks);
}

}  // namespace

void ClockMap::Add(ClockPair pair) {
  if (count > 0 && (pair.ticks <= pairs[count - 1].ticks || pair.ns <= pairs[count - 1].ns)) return;
  if (count == kCapacity) {
    std::copy(pairs + 1, pairs + count, pairs);
    --count;
  }
  pairs[count++] = pair;
}

ClockSegment ClockMap::SegmentAt(uint64_t ticks) const {
  const uint64_t size = std::min(count, kCapacity);
  if (size == 0) return {.until = UINT64_MAX, .origin = {ticks, ticks}};
  const ClockPair oldest = pairs[0];
  const ClockPair newest = pairs[size - 1];
  // Outside the pairs, the longest baseline gives the best slope.
  if (ticks >= newest.ticks) return {newest.ticks, UINT64_MAX, newest, Slope(oldest, newest)};
  for (uint64_t i = size - 1; i > 0; --i) {
    const ClockPair before = pairs[i - 1];
    if (ticks >= before.ticks)
      return {before.ticks, pairs[i].ticks, before, Slope(before, pairs[i])};
  }
  return {0, oldest.ticks, oldest, Slope(oldest, newest)};
}

}  // namespace gpuprof::format
