#include "viewer-export/export/tables/advice_text.h"

#include <fmt/core.h>

#include <algorithm>
#include <string>

#include "viewer-export/base/quantities.h"
#include "viewer-export/export/escape.h"
#include "viewer-export/export/readable.h"
#include "viewer-export/export/tables/prose.h"

namespace gpuprof {
namespace {

constexpr size_t kWidestProse = 100;  // Longer lines are hard to read.
constexpr size_t kNarrowestText = 12;

}  // namespace

std::string SavingInWords(const Row& finding) {
  const std::string saving =
      fmt::format("at most {} ({:.0f}%)", ReadableTime(std::get<uint64_t>(finding[kFindingSaving])),
                  std::get<double>(finding[kFindingPercent]));
  const bool is_of_tail = std::get<Name>(finding[kFindingRule]).View() == "slow-requests";
  return is_of_tail ? fmt::format("takes {} off the p99", saving) : "saves " + saving;
}

std::string NoFindingsInWords(const Table& advice) {
  if (!advice.outline.empty()) return TerminalText(advice.outline[0].words);
  return "No findings: no wait or overhead costs 3% of the run. To see what faster code would "
         "gain, use `gpuprof whatif` with --scale NAME=0.5.";
}

void WriteAdvice(const Table& table, size_t width, Output& output) {
  if (table.rows.empty()) {
    WriteWrapped("", NoFindingsInWords(table), width, output);
    return;
  }
  const size_t digits = std::to_string(table.rows.size()).size();
  const std::string indent(digits + 2, ' ');
  const size_t room = std::max(width, indent.size() + kNarrowestText) - indent.size();
  const size_t prose_room = std::min(room, kWidestProse - indent.size());

  size_t number = 0;
  for (const Row& row : table.rows) {
    const auto text = [&](FindingColumn column) {
      const Name* name = std::get_if<Name>(&row[column]);
      return name == nullptr ? std::string() : TerminalText(name->View());
    };
    if (number++ != 0) output << '\n';
    const std::string lead = fmt::format("{:>{}}. ", number, digits), site = text(kFindingSite);
    const std::string heading = fmt::format("{}: {}", text(kFindingRule), SavingInWords(row));
    const std::string_view in =
        site.starts_with("[in ") || site.starts_with("[before ") ? "" : "in ";
    if (const std::string whole = fmt::format("{} {}{}", heading, in, site);
        !site.empty() && DisplayWidth(whole) <= room) {
      output << lead << whole << '\n';
    } else {
      WriteWrapped(lead, heading, room, output);
      if (!site.empty()) output << indent << in << ShortenCode(site, room - 3) << '\n';
    }
    WriteWrapped(indent, text(kFindingMessage), prose_room, output);
    // It stays on one line, to be copied.
    if (const std::string command = text(kFindingWhatif); !command.empty()) {
      output << indent << "$ " << command << '\n';
    }
  }
  if (table.omitted_rows != 0) output << "... " << table.omitted_rows << " more; see --limit\n";
  if (table.rows.size() > 1) {
    output << '\n';
    WriteWrapped("", "Findings can overlap, so their savings do not add up.", width, output);
  }
}

}  // namespace gpuprof
