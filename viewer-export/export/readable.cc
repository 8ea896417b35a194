#include "viewer-export/export/readable.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>

#include "viewer-export/export/utf8.h"
#include "viewer-export/symbols/demangle.h"

namespace gpuprof {
namespace {

constexpr std::string_view kEllipsis = "...";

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

// Replaces the end with "...", as needed to fit.
std::string CutEnd(std::string_view text, size_t width) {
  if (DisplayWidth(text) <= width) return std::string(text);
  std::string head;
  for (size_t used = kEllipsis.size();;) {
    const Character character = TakeCharacter(text);
    used += WidthOf(character.code);
    if (used > width) return head.append(kEllipsis);
    head += character.bytes;
  }
}

// As many whole arguments as fit, or else what fits of the first.
std::string FirstArguments(std::string_view arguments, size_t width) {
  const size_t comma = arguments.rfind(", ", width - std::string_view(", ...").size());
  if (comma == std::string_view::npos) return Shorten(arguments, width);
  return std::string(arguments.substr(0, comma + 2)).append(kEllipsis);
}

bool IsWordLetter(char letter) {
  return std::isalnum(static_cast<unsigned char>(letter)) != 0 || letter == '_';
}

// Template arguments without scopes and parameters. A lambda is named by the function around it.
std::string BareArguments(std::string_view arguments) {
  std::string bare;
  int brackets = 0;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const std::string_view rest = arguments.substr(i);
    if (rest[0] == '(' || rest[0] == '{') {
      ++brackets;
    } else if (brackets > 0) {
      brackets -= rest[0] == ')' || rest[0] == '}';
    } else if (rest.starts_with("::operator(")) {
      i += std::string_view("::operator").size() - 1;
    } else if (rest.starts_with(" const::")) {
      i += std::string_view(" const").size() - 1;
    } else if (rest.starts_with("::")) {
      const bool follows_a_scope =
          i > 0 && IsWordLetter(arguments[i - 1]) && !rest.starts_with("::{");
      while (follows_a_scope && !bare.empty() && IsWordLetter(bare.back())) bare.pop_back();
      ++i;
    } else if (rest != " " && !rest.starts_with(" >")) {
      bare += rest[0];
    }
  }
  return bare;
}

// Libraries run all kinds of work through a few generic kernels, and only the innermost functor
// among the arguments says which. Empty if there is none.
std::string_view FunctorAmong(std::string_view arguments) {
  std::string_view functor;
  while (!arguments.empty()) {
    const std::string_view word(arguments.begin(),
                                std::ranges::find_if_not(arguments, IsWordLetter));
    const auto has = [&](std::string_view part) { return word.find(part) != word.npos; };
    if (has("Functor") || has("functor") || has("_kernel") || word.ends_with("Op") ||
        word.ends_with("Ops")) {
      functor = word;
    }
    arguments.remove_prefix(std::max<size_t>(1, word.size()));
  }
  return functor;
}

// Gives up outer scopes as far as needed to fit.
std::string WithoutOuterScopes(std::string_view name, size_t width) {
  for (size_t scope = 0; DisplayWidth(name) > width && (scope = name.find("::")) != name.npos;) {
    name.remove_prefix(scope + 2);
  }
  return std::string(name);
}

// `arguments` are without their angle brackets.
std::string ShortenTemplate(std::string_view name, std::string_view arguments, size_t width) {
  constexpr size_t kShortestName = 9, kShortestArguments = 12;
  const auto left_beside = [&](std::string_view text) {
    return width - std::min(width, DisplayWidth(text) + 2);
  };
  const auto with = [&](std::string_view kept) {
    const size_t room = left_beside(kept);
    return fmt::format("{}<{}>", CutEnd(WithoutOuterScopes(name, room), room), kept);
  };
  const std::string own_name = WithoutOuterScopes(name, 0), bare = BareArguments(arguments);
  const size_t room = left_beside(own_name);
  if (DisplayWidth(bare) <= room) return with(bare);
  const std::string_view functor = FunctorAmong(bare);
  for (int levels = 2; levels >= 0; --levels) {
    const std::string kept = KeepTemplateLevels(bare, levels);
    if (DisplayWidth(kept) <= room && kept.find(functor) != kept.npos) return with(kept);
  }
  if (!functor.empty() && width >= kShortestName + kShortestArguments + 2) {
    return with(Shorten(functor, width - kShortestName - 2));
  }
  if (room >= kShortestArguments) return with(FirstArguments(KeepTemplateLevels(bare, 0), room));
  return room >= kEllipsis.size() ? with(kEllipsis) : Shorten(own_name, width);
}

// Where the angle bracket that a name ends with is opened, if it ends with one.
size_t ArgumentsStart(std::string_view name) {
  int depth = 0;
  for (size_t i = name.size(); name.ends_with('>') && i-- > 1;) {
    depth += (name[i] == '>') - (name[i] == '<');
    if (depth == 0) return i;
  }
  return std::string_view::npos;
}

// Python's names have dots for scopes, and words such as <locals> that are no template arguments.
bool IsPythonName(std::string_view function) {
  return function.find("::") == function.npos &&
         (function.starts_with('<') || function.find(".<") != function.npos ||
          function.ends_with(".py)") || function.find(" (<frozen ") != function.npos);
}

// The function's own name and its file say the most.
std::string ShortenPythonName(std::string_view function, size_t width) {
  constexpr std::string_view kLocals = ".<locals>";
  std::string name(function);
  for (size_t at = 0; (at = name.find(kLocals, at)) != name.npos;) name.erase(at, kLocals.size());
  while (DisplayWidth(name) > width && name.find('.') < name.find(" (")) {
    name.erase(0, name.find('.') + 1);
  }
  return CutEnd(name, width);
}

std::string ShortenFunction(std::string_view function, size_t width) {
  if (DisplayWidth(function) > width && IsPythonName(function)) {
    return ShortenPythonName(function, width);
  }
  // Only a signature has no space before its parameters: "Memset (Device)" is not one.
  const bool is_plain = function.find("::") == std::string_view::npos &&
                        function.find(" (") == function.find('(') - 1;
  const std::string_view plain = is_plain ? function : WithoutSignature(function);
  if (DisplayWidth(plain) <= width) return std::string(plain);

  // A copy's direction matters more than the kinds of memory after it.
  if (is_plain && plain.find(" -> ") != std::string_view::npos) return CutEnd(plain, width);

  const size_t open = ArgumentsStart(plain);
  if (open != std::string_view::npos) {
    return ShortenTemplate(KeepTemplateLevels(plain.substr(0, open), 0),
                           plain.substr(open + 1, plain.size() - open - 2), width);
  }
  std::string name(plain);
  for (int levels = 3; levels >= 0 && DisplayWidth(name) > width; --levels) {
    name = KeepTemplateLevels(plain, levels);
  }
  return Shorten(WithoutOuterScopes(name, width), width);
}

// Where a trailing " (file:line)" begins, with any " [inferred]" after it, or the text's size.
size_t LocationStart(std::string_view text) {
  const size_t size = text.size();
  if (text.ends_with(']')) text = text.substr(0, text.rfind(" ["));
  const size_t open = text.rfind(" ("),
               colon = text.find_last_not_of("0123456789", text.size() - 2);
  const bool found = text.ends_with(')') && open != std::string_view::npos && colon > open &&
                     colon < text.size() - 2 && text[colon] == ':';
  return found ? open : size;
}

}  // namespace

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
  constexpr size_t kShortestName = 8;
  constexpr std::string_view kOuterFrames = "... > ", kFrameEnd = ") > ";
  // A stack loses its outer frames.
  for (size_t end = 0; (end = text.find(kFrameEnd, end + 1)) != std::string_view::npos;) {
    if (LocationStart(text.substr(0, end + 1)) > end) continue;
    const std::string_view inner = text.substr(end + kFrameEnd.size());
    if (kOuterFrames.size() + DisplayWidth(inner) <= width) {
      return std::string(kOuterFrames).append(inner);
    }
    if (inner.find(kFrameEnd) == std::string_view::npos) return ShortenCode(inner, width);
  }

  const std::string_view location = text.substr(LocationStart(text));
  text.remove_suffix(location.size());
  const size_t room = width - std::min(width, DisplayWidth(location));
  std::string name = ShortenFunction(text, std::max(room, location.empty() ? 0 : kShortestName));
  if (location.empty() || DisplayWidth(name) <= room) return name.append(location);
  return Shorten(location.substr(1), width);
}

}  // namespace gpuprof
