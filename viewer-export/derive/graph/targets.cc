#include "viewer-export/derive/graph/targets.h"

#include <fmt/core.h>

namespace gpuprof {
namespace {

// Without the brackets that end it, if any do.
std::string_view WithoutLast(std::string_view text, char opening, char closing) {
  if (!text.ends_with(closing)) return text;
  int depth = 0;
  for (size_t i = text.size(); i-- > 0;) {
    depth += static_cast<int>(text[i] == closing) - static_cast<int>(text[i] == opening);
    if (depth == 0) return text.substr(0, i - (i > 0 && text[i - 1] == ' ' ? 1 : 0));
  }
  return text;
}

bool EndsWithName(std::string_view shown, std::string_view typed) {
  if (!shown.ends_with(typed)) return false;
  const std::string_view before = shown.substr(0, shown.size() - typed.size());
  return before.empty() || before == "void " || before.ends_with("::") || before.ends_with('.');
}

}  // namespace

bool NameMatches(std::string_view shown, std::string_view typed) {
  if (typed.empty() || shown.find(typed) == std::string_view::npos) return false;
  const std::string_view without_place = WithoutLast(shown, '(', ')');
  std::string_view plain = without_place;
  if (plain.ends_with(") const")) plain.remove_suffix(std::string_view(" const").size());
  plain = WithoutLast(plain, '(', ')');
  return EndsWithName(shown, typed) || EndsWithName(without_place, typed) ||
         EndsWithName(plain, typed) || EndsWithName(WithoutLast(plain, '<', '>'), typed);
}

bool HasFileAndLine(std::string_view site, std::string_view typed) {
  return site.ends_with(fmt::format("({})", typed.substr(typed.rfind('/') + 1)));
}

uint64_t Targets::Matching(Name shown) {
  if (names.empty()) return 0;
  seen.insert(shown);
  uint64_t bits = 0;
  for (size_t i = 0; i < names.size(); ++i) {
    const std::string_view typed = names[i].View();
    if (NameMatches(shown.View(), typed) ||
        (typed.find(':') != typed.npos && HasFileAndLine(shown.View(), typed)))
      bits |= TargetBit(i);
  }
  return bits;
}

}  // namespace gpuprof
