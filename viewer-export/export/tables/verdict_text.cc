#include <fmt/core.h>

#include "viewer-export/base/quantities.h"
#include "viewer-export/export/distinct_names.h"
#include "viewer-export/export/escape.h"
#include "viewer-export/export/readable.h"
#include "viewer-export/export/tables/prose.h"
#include "viewer-export/export/tables/table_writers.h"
#include "viewer-export/job/families.h"

namespace gpuprof {
namespace {

// `others` are the section's costs, whose code must not come out the same.
void WriteCost(std::string line, std::string_view what, Name code,
               std::span<const Verdict::Cost> others, size_t width, Output& output) {
  line += TerminalText(what);
  if (!code.Empty()) {
    if (!what.empty()) line += ' ';
    ShortNames names;
    const std::string& brief = names[TerminalText(code.View())];
    for (const Verdict::Cost& other : others) {
      if (other.what == what) names.try_emplace(TerminalText(other.code.View()));
    }
    ShortenApart(names, std::max(width, DisplayWidth(line) + 12) - DisplayWidth(line), true);
    line += brief;
  }
  output << Shorten(line, width) << '\n';
}

// Their parents went on, and exited.
bool AreOnlyChildrenKilled(Traces traces) {
  const Families families(traces);
  ptrdiff_t children = 0;
  for (const Trace& parent : traces) {
    if (parent.ending != format::Ending::kExit) continue;
    children += std::ranges::count_if(families.ChildrenOf(parent.process), [&](const Trace* child) {
      return child->IsUnfinished() && child->process.World() == nullptr &&
             child->process.rank == parent.process.rank && child->LastSeen() <= parent.LastSeen();
    });
  }
  return children == std::ranges::count_if(traces, &Trace::IsUnfinished);
}

}  // namespace

void WriteHeading(const Run& run, Traces traces, bool with_verdict, Output& output) {
  output << TerminalText(DescribeRun(run, traces)) << '\n';
  if (!with_verdict) return;
  if (std::ranges::any_of(traces, &Trace::running)) {
    output << "Still running. If it hangs, `--report last` shows what each thread is in.\n";
  } else if (std::ranges::any_of(traces, &Trace::IsUnfinished)) {
    output << (AreOnlyChildrenKilled(traces)
                   ? "A child process was killed or crashed; its parent exited."
                   : "Ended uncleanly.")
           << " `--report last` shows what each thread was in.\n";
  }
}

void WriteText(std::span<const Verdict::Section> verdict, size_t width, Output& output) {
  for (const Verdict::Section& section : verdict) {
    WriteWrapped("", TerminalText(section.headline), width, output);
    for (const Verdict::Cost& cost : section.costs) {
      const std::string share = fmt::format("{:6.1f}% {:>8}  ", 100.0 * cost.time / section.whole,
                                            ReadableTime(cost.time));
      WriteCost(share, cost.what, cost.code, section.costs, width, output);
      if (cost.cause_what.empty()) continue;
      WriteCost(std::string(share.size() + 2, ' '), cost.cause_what, cost.cause_code, {}, width,
                output);
    }
  }
  if (!verdict.empty()) output << '\n';
}

}  // namespace gpuprof
