#include "viewer-export/export/tables/prose.h"

#include <algorithm>
#include <utility>

#include "viewer-export/export/escape.h"
#include "viewer-export/export/readable.h"

namespace gpuprof {
namespace {

// Where the first word ends. A number keeps its unit: "12.3 ms" is one word.
size_t WordEnd(std::string_view text) {
  const size_t end = std::min(text.find(' '), text.size());
  if (end == text.size() || text.find_first_not_of("0123456789.") != end) return end;
  const std::string_view next = text.substr(end + 1, text.find(' ', end + 1) - end - 1);
  const std::string_view unit = next.substr(0, next.find_first_of(".,:;)"));
  return unit.size() <= 2 && (unit.ends_with('s') || unit.ends_with('B')) ? end + 1 + next.size()
                                                                          : end;
}

}  // namespace

void WriteWrapped(std::string lead, std::string_view text, size_t room, Output& output) {
  std::string line;
  while (!text.empty()) {
    const size_t end = WordEnd(text);
    const std::string word = Shorten(text.substr(0, end), room);
    text.remove_prefix(std::min(end + 1, text.size()));
    if (!line.empty() && DisplayWidth(line) + 1 + DisplayWidth(word) > room) {
      output << lead << std::exchange(line, "") << '\n';
      lead.assign(lead.size(), ' ');
    }
    line.append(line.empty() ? "" : " ").append(word);
  }
  output << lead << line << '\n';
}

void WriteOutline(std::span<const OutlineLine> lines, size_t width, Output& output) {
  constexpr size_t kNarrowestCode = 16;
  for (const OutlineLine& line : lines) {
    std::string lead(line.indent, ' ');
    const std::string words = TerminalText(line.words);
    const bool code_fits_beside = line.indent + DisplayWidth(words) + 1 + kNarrowestCode <= width;
    if (line.code.Empty() || (!words.empty() && !code_fits_beside)) {
      WriteWrapped(lead, words, std::max(width, lead.size() + kNarrowestCode) - lead.size(),
                   output);
      lead += "  ";
    } else if (!words.empty()) {
      lead += words + ' ';
    }
    if (line.code.Empty()) continue;
    const size_t room = std::max(width, DisplayWidth(lead) + kNarrowestCode) - DisplayWidth(lead);
    output << lead << ShortenCode(TerminalText(line.code.View()), room) << '\n';
  }
}

}  // namespace gpuprof
