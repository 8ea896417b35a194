#include <fmt/core.h>

#include "viewer-export/base/quantities.h"
#include "viewer-export/export/escape.h"
#include "viewer-export/export/readable.h"
#include "viewer-export/export/tables/table_writers.h"

namespace gpuprof {

void WriteText(const Verdict& verdict, size_t width, Output& output) {
  const std::vector<Verdict::Section> sections = verdict.Sections();
  for (const Verdict::Section& section : sections) {
    output << Shorten(section.headline, width) << '\n';
    for (const Verdict::Cost& cost : section.costs) {
      std::string line = fmt::format("{:6.1f}% {:>8}  {}", 100.0 * cost.time / section.whole,
                                     ReadableTime(cost.time), cost.what);
      if (!cost.code.Empty()) {
        if (!cost.what.empty()) line += ' ';
        line += ShortenCode(TerminalText(cost.code.View()),
                            std::max(width, DisplayWidth(line) + 12) - DisplayWidth(line));
      }
      output << Shorten(line, width) << '\n';
    }
  }
  if (!sections.empty()) output << '\n';
}

}  // namespace gpuprof
