// The host leaves the GPU with nothing to do for long.
#include <fmt/core.h>

#include <algorithm>

#include "viewer-export/analysis/advice/rule.h"
#include "viewer-export/analysis/quantities.h"

namespace gpuprof {

std::unique_ptr<Report> MakeIdleReport(const ReportOptions& options);

namespace advice {
namespace {

constexpr uint64_t kLongGap = 1'000'000;
constexpr size_t kMostFindings = 5;  // The `idle` report has the rest.

std::vector<Finding> Interpret(const Table& idle) {
  std::vector<Finding> findings;
  for (const Row& row : idle.rows) {
    const uint64_t time = idle.NumberAt(row, "idle_ns"), gaps = idle.NumberAt(row, "count");
    if (idle.NameAt(row, "cause").View() != "host" || time / gaps < kLongGap) continue;
    const Name name = idle.NameAt(row, "name");
    const std::string where = name.Empty() ? "here" : fmt::format("in \"{}\"", name.View());
    const std::string evidence =
        gaps == 1
            ? fmt::format("once, for {}", ReadableTime(time))
            : fmt::format("{} times, for {} on average and {} at most", gaps,
                          ReadableTime(time / gaps), ReadableTime(idle.NumberAt(row, "max_ns")));
    const std::string_view remedy =
        gaps == 1 ? "If that is start-up, leave it out with --from. Otherwise"
                  : "Prepare the next batch of work in another thread or process, or";
    findings.push_back(
        {idle.NameAt(row, "site"), time,
         fmt::format("The GPU had nothing to run while the host was {}: {}. {} launch GPU work "
                     "first, so that the two overlap.",
                     where, evidence, remedy)});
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
