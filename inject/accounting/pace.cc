#include "inject/accounting/pace.h"

#include <utility>

namespace gpuprof {
namespace {

// A new period is this much longer than the budget needs, and stays until the budget would allow
// one that is far shorter. So noise does not change it at every review.
constexpr uint64_t kHeadroomPercent = 110, kWorthShrinkingPercent = 70;
// The end of a thread's life has no record, so a period stays a small part of what was reviewed.
constexpr uint64_t kFewestPeriods = 4;

}  // namespace

std::optional<uint64_t> Pace::Review(PeriodRange& range, uint64_t period, uint64_t budget_ns) {
  const uint64_t records = std::exchange(records_, 0);
  const uint64_t percent = 100 * std::exchange(spent_, 0) / std::max<uint64_t>(budget_ns, 1);
  due_ = std::min(2 * due_, kLongestReview);
  if (!range.MayGrow()) return std::nullopt;
  range.Count(records);
  if (!range.KeepsToBudget() || (kWorthShrinkingPercent <= percent && percent < 100))
    return std::nullopt;
  const uint64_t longest = std::min(PeriodRange::kLongest, records * period / kFewestPeriods);
  const uint64_t needed = period / 100 * percent / 100 * kHeadroomPercent;
  const uint64_t wanted = std::max(range.Shortest(), std::min(needed, longest));
  return wanted != period ? std::optional(wanted) : std::nullopt;
}

}  // namespace gpuprof
