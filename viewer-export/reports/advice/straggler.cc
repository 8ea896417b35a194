// One rank keeps the others waiting.
#include <fmt/core.h>

#include <algorithm>

#include "viewer-export/derive/activity_grouping.h"
#include "viewer-export/reports/advice/rule.h"
#include "viewer-export/derive/lateness.h"
#include "viewer-export/base/quantities.h"

namespace gpuprof {

std::unique_ptr<Report> MakeRanksReport(const ReportOptions& options);

namespace advice {
namespace {

constexpr size_t kMostFindings = 5;  // The `ranks` report has the rest.
// Some rank is always last. The waiting that a straggler causes is over kLeastRatio times the
// median rank's, kLeastShare of the other ranks' time, and one part in kLeastPart of all waiting.
constexpr uint64_t kLeastRatio = 3, kLeastPart = 10;
constexpr double kLeastShare = 0.02;

std::string Remedy(const Table& ranks, const Row& row) {
  if (ranks.NameAt(row, "host").Empty()) return "Its own trace was not read, or does not exist.";
  if (ranks.NumberAt(row, "extra_ns") == 0) {
    return "No one place explains it. Compare its work and its node with the others'.";
  }
  const std::string extra = ReadableTime(ranks.NumberAt(row, "extra_ns"));
  const std::string_view site = ranks.NameAt(row, "site").View();
  if (site == kBetweenCaptures) {
    return fmt::format("It spent {} longer than they did outside the captures. Widen those.",
                       extra);
  }
  if (site.ends_with(kBeforeMark)) {
    return fmt::format(
        "On its way here it was off the CPU for {} longer than they were. Check that it has a core "
        "of its own, and record with GPROF_TRACE=+osrt to see reads and locks.",
        extra);
  }
  const Name name = ranks.NameAt(row, "name");
  return fmt::format(
      "It spent {} longer than they did {}. Share that work evenly, or check whether its node is "
      "slower.",
      extra, name.Empty() ? "here" : fmt::format("in \"{}\"", name.View()));
}

std::string Message(const Table& ranks, const Row& row, uint64_t all_waiting) {
  const uint64_t caused = ranks.NumberAt(row, "root_wait_ns");
  const Name host = ranks.NameAt(row, "host");
  return fmt::format(
      "Other ranks waited {} for rank {}{}{}, or for ranks that it held up: {:.0f}% of all "
      "waiting. {}",
      ReadableTime(caused), ranks.NumberAt(row, "rank"), host.Empty() ? "" : " on ", host.View(),
      100.0 * caused / all_waiting, Remedy(ranks, row));
}

std::vector<Finding> Interpret(const Table& ranks) {
  const auto caused = [&](const Row* row) { return ranks.NumberAt(*row, "root_wait_ns"); };
  std::vector<const Row*> rows;
  uint64_t all_waiting = 0, all_work = 0, unexplained = 0, clock_error = 0;
  for (const Row& row : ranks.rows) {
    rows.push_back(&row);
    all_waiting += caused(&row);
    all_work += std::max({ranks.NumberAt(row, "cpu_ns"), ranks.NumberAt(row, "gpu_ns"),
                          ranks.NumberAt(row, "comm_ns")});
    unexplained += ranks.NumberAt(row, "unexplained_ns");
    clock_error = std::max(clock_error, ranks.NumberAt(row, "clock_error_ns"));
  }
  std::ranges::sort(rows, [&](const Row* a, const Row* b) {
    return std::pair(caused(b), ranks.NumberAt(*a, "rank")) <
           std::pair(caused(a), ranks.NumberAt(*b, "rank"));
  });

  std::vector<Finding> findings;
  for (const Row* row : std::span(rows).first(std::min(rows.size() / 2, kMostFindings))) {
    const uint64_t cost = caused(row);
    // What is far less than the time that nothing explains may be beside the point, as in a hang.
    if (cost <= kLeastRatio * caused(rows[rows.size() / 2]) || cost <= clock_error ||
        cost < kLeastShare * all_work / rows.size() * (rows.size() - 1) ||
        cost < std::max(all_waiting, unexplained) / kLeastPart) {
      break;
    }
    findings.push_back({ranks.NameAt(*row, "site"), cost, Message(ranks, *row, all_waiting)});
  }
  return findings;
}

}  // namespace

std::unique_ptr<Rule> MakeStragglerRule() {
  return std::make_unique<ReportRule>(MakeRanksReport({}), Interpret);
}

}  // namespace advice
}  // namespace gpuprof
