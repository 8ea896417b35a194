// The host leaves the GPU with nothing to do for long.
#include <fmt/core.h>

#include <algorithm>

#include "viewer-export/derive/activity_grouping.h"
#include "viewer-export/reports/advice/rule.h"
#include "viewer-export/base/quantities.h"

namespace gpuprof {

std::unique_ptr<Report> MakeIdleReport(const ReportOptions& options);

namespace advice {
namespace {

constexpr uint64_t kLongGap = 1'000'000;
constexpr size_t kMostFindings = 5;  // The `idle` report has the rest.

std::string Message(const Table& idle, const Row& row) {
  const uint64_t time = idle.NumberAt(row, "idle_ns"), gaps = idle.NumberAt(row, "count");
  const std::string evidence = gaps == 1 ? fmt::format("once, for {}", ReadableTime(time))
                                         : fmt::format("{} times, for {} on average and {} at most",
                                                       gaps, ReadableTime(time / gaps),
                                                       ReadableTime(idle.NumberAt(row, "max_ns")));
  const Name name = idle.NameAt(row, "name");
  const std::string range = name.Empty() ? "" : fmt::format(", in \"{}\"", name.View());
  if (idle.NameAt(row, "site").View().ends_with(kBeforeMark)) {
    return fmt::format(
        "The GPU had nothing to run while the host was on its way here{}: {}. No sample shows "
        "where, so the thread was probably blocked or had no core. Record with GPROF_TRACE=+osrt "
        "to "
        "see reads and locks, and check that each rank has its own cores.",
        range, evidence);
  }
  if (const Name call = idle.NameAt(row, "call"); call.View().starts_with("MPI_")) {
    return fmt::format(
        "The GPU had nothing to run while the host was in {}: {}. If `ranks` shows waiting, mend "
        "the late rank. Otherwise launch the work that needs no message first.",
        call.View(), evidence);
  }
  return fmt::format(
      "The GPU had nothing to run while the host was here{}: {}. {} launch GPU work first, so that "
      "the two overlap.",
      range, evidence,
      gaps == 1 ? "If that is start-up, leave it out with --from. Otherwise"
                : "Prepare the next batch of work in another thread or process, or");
}

std::vector<Finding> Interpret(const Table& idle) {
  std::vector<Finding> findings;
  for (const Row& row : idle.rows) {
    const uint64_t time = idle.NumberAt(row, "idle_ns");
    if (idle.NameAt(row, "cause").View() == "host" &&
        time / idle.NumberAt(row, "count") >= kLongGap) {
      findings.push_back({idle.NameAt(row, "site"), time, Message(idle, row)});
    }
  }
  std::ranges::sort(findings, [](const Finding& a, const Finding& b) {
    return std::tie(b.cost, a.site, a.message) < std::tie(a.cost, b.site, b.message);
  });
  findings.resize(std::min(findings.size(), kMostFindings));
  return findings;
}

}  // namespace

std::unique_ptr<Rule> MakeGpuGapsRule() {
  return std::make_unique<ReportRule>(MakeIdleReport({}), Interpret);
}

}  // namespace advice
}  // namespace gpuprof
