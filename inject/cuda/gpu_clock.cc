#include "inject/cuda/gpu_clock.h"

#include <algorithm>
#include <cstdlib>
#include <tuple>

namespace gpuprof::cuda {
namespace {

constexpr size_t kMaxEras = 32;
constexpr uint64_t kSmallestStep = 1000;
// GPU times are interpolated, so an operation can seem to start a little before its launch.
constexpr uint64_t kSlack = 50'000;

uint64_t DistanceOutside(int64_t time, Interval interval) {
  const auto start = static_cast<int64_t>(interval.start);
  const auto end = static_cast<int64_t>(interval.end);
  return time < start ? start - time : time > end ? time - end : 0;
}

}  // namespace

uint64_t GpuClock::Observe(ClockOffset reading) {
  const uint64_t step = eras_.empty() ? 0 : std::abs(reading.offset - eras_.back().offset);
  const bool is_new = eras_.empty() || step > kSmallestStep + reading.error + eras_.back().error;
  if (is_new) {
    if (!eras_.empty()) eras_.back().span.end = reading.time;
    if (eras_.size() == kMaxEras) eras_.erase(eras_.begin());
    eras_.push_back({reading.offset, reading.error, {last_reading_, INT64_MAX}});
  }
  last_reading_ = reading.time;
  return is_new ? step : 0;
}

size_t GpuClock::BestEra(uint64_t raw, Interval possible, size_t preferred) const {
  const auto badness = [&](size_t era) {
    const auto time = static_cast<int64_t>(raw - eras_[era].offset);
    const uint64_t impossible = std::max(DistanceOutside(time, possible), kSlack);
    // The last resort is the earliest, since most operations start soon after their launch.
    return std::tuple(impossible, DistanceOutside(time, eras_[era].span), era != preferred, time);
  };
  size_t best = 0;
  for (size_t era = 1; era < eras_.size(); ++era) {
    if (badness(era) < badness(best)) best = era;
  }
  return best;
}

Interval GpuClock::Convert(Interval raw, Interval possible) const {
  const size_t start_era = BestEra(raw.start, possible, eras_.size());
  const uint64_t start = raw.start - eras_[start_era].offset;
  const size_t end_era = BestEra(raw.end, {start, possible.end}, start_era);
  return {start, raw.end - eras_[end_era].offset};
}

}  // namespace gpuprof::cuda
