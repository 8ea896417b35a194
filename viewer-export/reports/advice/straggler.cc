// One rank keeps the others waiting.
#include <fmt/core.h>

#include <algorithm>

#include "viewer-export/base/quantities.h"
#include "viewer-export/derive/rank_times.h"
#include "viewer-export/reports/advice/rule.h"

namespace gpuprof::advice {
namespace {

constexpr size_t kMostFindings = 5;  // The `ranks` report has the rest.
// Some rank is always last. The waiting that a straggler causes is over kLeastRatio times the
// median rank's, kLeastShare of the other ranks' time, and one part in kLeastPart of all waiting.
constexpr uint64_t kLeastRatio = 3, kLeastPart = 10;
constexpr double kLeastShare = 0.02;

std::string Remedy(const RankRow& row, bool is_imported) {
  if (!row.totals->is_read) return "Its own trace was not read, or does not exist.";
  if (!row.extra)
    return "No one place explains it. Compare its work and its node with the others'.";
  const ActivityPlace& place = row.extra->first;
  const std::string extra = ReadableTime(row.extra->second);
  if (place.kind == ActivityPlace::Kind::kBetweenCaptures) {
    return fmt::format("It spent {} longer than they did outside the captures. Widen those.",
                       extra);
  }
  if (place.kind == ActivityPlace::Kind::kBefore && is_imported) {
    return fmt::format("It took {} longer than they did to get here. {}", extra,
                       kNotInImportedFile);
  }
  if (place.kind == ActivityPlace::Kind::kBefore) {
    return fmt::format(
        "On its way here it was off the CPU for {} longer than they were. Check that it has a core "
        "of its own, and record with GPROF_TRACE=+osrt to see reads and locks.",
        extra);
  }
  const Name name = place.name;
  return fmt::format(
      "It spent {} longer than they did {}. Share that work evenly, or check whether its node is "
      "slower.",
      extra, name.Empty() ? "here" : fmt::format("in \"{}\"", name.View()));
}

std::string Message(const RankRow& row, uint64_t all_waiting, bool is_imported) {
  const Name host = row.totals->host;
  return fmt::format(
      "Other ranks waited {} for rank {}{}{}, or for ranks that it held up: {:.0f}% of all "
      "waiting. {}",
      ReadableTime(row.root_wait), row.rank, host.Empty() ? "" : " on ", host.View(),
      100.0 * row.root_wait / all_waiting, Remedy(row, is_imported));
}

class StragglerRule : public Rule {
 public:
  explicit StragglerRule(Facts& facts)
      : times_(facts.Get<RankTimes>(size_t{0})), is_imported_(IsImported(facts)) {}

  std::vector<Finding> Findings() const override {
    std::vector<RankRow> rows = times_.Rows();
    uint64_t all_waiting = 0, all_work = 0, unexplained = 0, clock_error = 0;
    for (const RankRow& row : rows) {
      const RankTotals& totals = *row.totals;
      all_waiting += row.root_wait;
      all_work += std::max({totals.cpu, totals.gpu, totals.communication});
      unexplained += totals.unexplained;
      clock_error = std::max(clock_error, totals.clock_error);
    }
    std::ranges::stable_sort(rows, std::greater(), &RankRow::root_wait);

    std::vector<Finding> findings;
    for (const RankRow& row : std::span(rows).first(std::min(rows.size() / 2, kMostFindings))) {
      const uint64_t cost = row.root_wait;
      // What is far less than the time that nothing explains may be beside the point, as in a hang.
      if (cost <= kLeastRatio * rows[rows.size() / 2].root_wait || cost <= clock_error ||
          cost < kLeastShare * all_work / rows.size() * (rows.size() - 1) ||
          cost < std::max(all_waiting, unexplained) / kLeastPart) {
        break;
      }
      findings.push_back({row.extra ? row.extra->first.site : Name(), cost,
                          Message(row, all_waiting, is_imported_)});
    }
    return findings;
  }

 private:
  const RankTimes& times_;
  bool is_imported_;
};

}  // namespace

extern constexpr RuleSpec kStragglerRule{"straggler", MakeRule<StragglerRule>};

}  // namespace gpuprof::advice
