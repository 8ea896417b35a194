// One rank keeps the others waiting.
#include <fmt/core.h>

#include <algorithm>

#include "viewer-export/analysis/advice/rule.h"
#include "viewer-export/analysis/quantities.h"

namespace gpuprof {

std::unique_ptr<Report> MakeRanksReport(const ReportOptions& options);

namespace advice {
namespace {

constexpr size_t kMostFindings = 5;  // The `ranks` report has the rest.
// Some rank is always last. A straggler causes this many times the waiting that the median rank
// does,
constexpr uint64_t kLeastRatio = 3;
// and the waiting is this share of a mean rank's work, times the number of the others.
constexpr double kLeastShare = 0.02;

std::string Message(const Table& ranks, const Row& row, uint64_t all_waiting) {
  const uint64_t caused = ranks.NumberAt(row, "root_wait_ns");
  const std::string evidence = fmt::format(
      "Other ranks waited {} for rank {} on {}, or for ranks that it held up: {:.0f}% of all "
      "waiting.",
      ReadableTime(caused), ranks.NumberAt(row, "rank"), ranks.NameAt(row, "host").View(),
      100.0 * caused / all_waiting);
  if (ranks.NumberAt(row, "extra_ns") == 0) {
    return evidence + " No one place explains it. Compare its work and its node with the others'.";
  }
  const Name name = ranks.NameAt(row, "name");
  return fmt::format(
      "{} It spent {} longer than they did {}. Share that work evenly, or check whether its node "
      "is slower.",
      evidence, ReadableTime(ranks.NumberAt(row, "extra_ns")),
      name.Empty() ? "here" : fmt::format("in \"{}\"", name.View()));
}

std::vector<Finding> Interpret(const Table& ranks) {
  const auto caused = [&](const Row* row) { return ranks.NumberAt(*row, "root_wait_ns"); };
  std::vector<const Row*> rows;
  uint64_t all_waiting = 0, all_work = 0, clock_error = 0;
  for (const Row& row : ranks.rows) {
    if (!ranks.NameAt(row, "host").Empty()) rows.push_back(&row);
    all_waiting += caused(&row);
    all_work += std::max({ranks.NumberAt(row, "cpu_ns"), ranks.NumberAt(row, "gpu_ns"),
                          ranks.NumberAt(row, "comm_ns")});
    clock_error = std::max(clock_error, ranks.NumberAt(row, "clock_error_ns"));
  }
  std::ranges::stable_sort(rows, std::greater(), caused);

  std::vector<Finding> findings;
  for (const Row* row : std::span(rows).first(std::min(rows.size() / 2, kMostFindings))) {
    const uint64_t cost = caused(row);
    if (cost <= kLeastRatio * caused(rows[rows.size() / 2]) || cost <= clock_error ||
        cost < kLeastShare * all_work / rows.size() * (rows.size() - 1)) {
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
