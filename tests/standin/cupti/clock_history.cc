#include "tests/standin/cupti/clock_history.h"

#include <algorithm>
#include <cstdlib>
#include <ctime>

#include "tests/standin/bridge.h"

namespace gpuprof::standin::cupti {
namespace {

uint64_t Realtime() {
  timespec now{};
  clock_gettime(CLOCK_REALTIME, &now);
  return now.tv_sec * uint64_t{1'000'000'000} + now.tv_nsec;
}

}  // namespace

void ClockHistory::UseClock(Clock clock) {
  clock_ = clock;
  epochs_.clear();
}

ClockHistory::Epoch ClockHistory::Measure() const {
  const int64_t before = Now();
  const auto reading = static_cast<int64_t>(clock_ != nullptr ? clock_() : Realtime());
  const int64_t half_width = (Now() - before + 1) / 2;
  return {before, reading - (before + half_width), half_width};
}

void ClockHistory::Sample(int64_t start) {
  Epoch sample = Measure();
  if (!epochs_.empty()) {
    const Epoch& last = epochs_.back();
    if (std::abs(sample.offset - last.offset) <= sample.uncertainty + last.uncertainty) return;
  }
  // An offset that is kept should not come from a measurement that was interrupted.
  for (int attempt = 0; attempt < 4; ++attempt) {
    const Epoch again = Measure();
    if (again.uncertainty < sample.uncertainty)
      sample = {sample.from, again.offset, again.uncertainty};
  }
  if (!epochs_.empty()) sample.from = std::clamp(start, epochs_.back().from, sample.from);
  epochs_.push_back(sample);
}

int64_t ClockHistory::OffsetAt(int64_t monotonic) const {
  const auto later = std::ranges::upper_bound(epochs_, monotonic, {}, &Epoch::from);
  return (later == epochs_.begin() ? later : later - 1)->offset;
}

void ClockHistory::ForgetThePast() {
  if (epochs_.size() > 1) epochs_.erase(epochs_.begin(), epochs_.end() - 1);
}

}  // namespace gpuprof::standin::cupti
