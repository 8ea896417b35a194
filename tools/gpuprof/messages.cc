#include "tools/gpuprof/messages.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>

#include "collector/setting_values.h"
#include "tools/gpuprof/commands.h"
#include "tools/gpuprof/terminal.h"
#include "viewer-export/export/escape.h"

namespace gpuprof {

void Say(std::string_view message) { WriteLine("gpuprof: " + TerminalText(message)); }

void Warn(std::string_view message) {
  WriteLine(fmt::format("gpuprof: {} {}", Coloured("warning:", Colour::kYellow, STDERR_FILENO),
                        TerminalText(message)));
}

void Warn(const Notes& notes) {
  for (const std::string& line : notes.Lines()) Warn(line);
}

std::string Listed(const std::vector<std::string_view>& words) {
  std::string list;
  for (const std::string_view word : words) list.append(list.empty() ? "" : ", ").append(word);
  return list;
}

size_t Choose(std::string_view what, std::string_view word,
              const std::vector<std::string_view>& choices) {
  const auto found = std::ranges::find(choices, std::string_view(Normalize(word)));
  if (found != choices.end()) return found - choices.begin();
  const std::string_view closest = ClosestWord(word, choices);
  throw UsageError(fmt::format("unknown {} '{}'{}; choose from {}", what, word,
                               closest.empty() ? "" : fmt::format(" (did you mean {}?)", closest),
                               Listed(choices)));
}

void RejectValue(std::string_view flag, std::string_view value, std::string_view accepted) {
  throw UsageError(fmt::format("{} '{}' is not valid: expected {}", flag, value, accepted));
}

}  // namespace gpuprof
