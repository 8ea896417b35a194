#include "viewer-export/export/readable.h"

#include <fmt/core.h>

#include <algorithm>
#include <initializer_list>

#include "viewer-export/export/utf8.h"
#include "viewer-export/read/demangle.h"

namespace gpuprof {
namespace {

constexpr std::string_view kEllipsis = "...";

// Three significant digits, in the largest unit that leaves a whole part.
std::string Scaled(uint64_t number, std::initializer_list<const char*> units) {
  const auto* unit = units.begin();
  if (number < 1000) return fmt::format("{} {}", number, *unit);
  auto value = static_cast<double>(number);
  for (; value >= 999.5 && unit + 1 != units.end(); ++unit) value /= 1000;
  return fmt::format("{:.{}f} {}", value, value < 9.995 ? 2 : value < 99.95 ? 1 : 0, *unit);
}

// Close to wcwidth, which would need a locale.
size_t WidthOf(uint32_t code) {
  const auto in = [&](uint32_t first, uint32_t last) { return code >= first && code <= last; };
  if (in(0x300, 0x36F) || in(0x200B, 0x200F) || in(0xFE00, 0xFE0F)) return 0;
  const bool wide = in(0x1100, 0x115F) || in(0x2E80, 0xA4CF) || in(0xAC00, 0xD7A3) ||
                    in(0xF900, 0xFAFF) || in(0xFF00, 0xFF60) || in(0x1F300, 0x1FAFF) ||
                    in(0x20000, 0x3FFFD);
  return wide ? 2 : 1;
}

// Replaces the template arguments nested deeper than `levels` with an ellipsis.
std::string KeepTemplateLevels(std::string_view name, int levels) {
  std::string kept;
  int depth = 0;
  for (const char letter : name) {
    const bool in_operator = kept.ends_with("operator") || kept.ends_with("operator<");
    if (letter == '>' && depth > 0) --depth;
    if (depth <= levels) kept += letter;
    if (letter == '<' && !in_operator && depth++ == levels) kept += kEllipsis;
  }
  return kept;
}

// Where a trailing " (file:line)" begins, or the text's size.
size_t LocationStart(std::string_view text) {
  const size_t open = text.rfind(" ("),
               colon = text.find_last_not_of("0123456789", text.size() - 2);
  const bool found = text.ends_with(')') && open != std::string_view::npos && colon > open &&
                     colon < text.size() - 2 && text[colon] == ':';
  return found ? open : text.size();
}

}  // namespace

std::string ReadableTime(uint64_t nanoseconds) {
  return Scaled(nanoseconds, {"ns", "us", "ms", "s"});
}

std::string ReadableBytes(uint64_t bytes) { return Scaled(bytes, {"B", "kB", "MB", "GB", "TB"}); }

size_t DisplayWidth(std::string_view text) {
  size_t width = 0;
  while (!text.empty()) width += WidthOf(TakeCharacter(text).code);
  return width;
}

std::string Shorten(std::string_view text, size_t width) {
  size_t left = DisplayWidth(text);
  if (left <= width) return std::string(text);
  const size_t room = width - std::min(width, kEllipsis.size());
  std::string head;
  size_t head_width = 0;
  bool head_is_full = false;
  while (left + head_width > room) {
    const Character character = TakeCharacter(text);
    const size_t needed = WidthOf(character.code);
    left -= needed;
    head_is_full = head_is_full || head_width + needed > (room + 1) / 2;
    if (head_is_full) continue;
    head += character.bytes;
    head_width += needed;
  }
  return head.append(kEllipsis).append(text);
}

std::string ShortenCode(std::string_view text, size_t width) {
  if (DisplayWidth(text) <= width) return std::string(text);
  const std::string_view location = text.substr(LocationStart(text));
  const std::string_view function = text.substr(0, text.size() - location.size());
  // Only a signature has no space before its parameters: "Memset (Device)" is not one.
  const bool is_plain = function.find("::") == std::string_view::npos &&
                        function.find(" (") == function.find('(') - 1;
  const std::string_view plain = is_plain ? function : WithoutSignature(function);
  const auto fits = [&](const std::string& name) {
    return DisplayWidth(name) + DisplayWidth(location) <= width;
  };

  std::string name(plain);
  for (int levels = 3; levels >= 0 && !fits(name); --levels)
    name = KeepTemplateLevels(plain, levels);
  for (size_t scope = 0; !fits(name) && (scope = name.find("::")) != std::string::npos;) {
    name.erase(0, scope + 2);
  }
  constexpr size_t kShortestName = 12;
  if (DisplayWidth(location) + kShortestName > width) return Shorten(name.append(location), width);
  return Shorten(name, width - DisplayWidth(location)).append(location);
}

}  // namespace gpuprof
