#include "viewer-export/export/escape.h"

#include <fmt/core.h>

#include <algorithm>

#include "viewer-export/export/utf8.h"

namespace gpuprof {
namespace {

constexpr std::string_view kReplacement = "\xEF\xBF\xBD";

// Controls, line separators, and the marks that reorder the text around them.
bool IsControl(uint32_t code) {
  return code < 0x20 || (code >= 0x7F && code <= 0x9F) || (code >= 0x2028 && code <= 0x202E) ||
         (code >= 0x2066 && code <= 0x2069);
}

bool IsFormula(std::string_view text) {
  const size_t first = text.find_first_not_of(" \n");
  return first != std::string_view::npos &&
         std::string_view("=+-@\t\r").find(text[first]) != std::string_view::npos;
}

}  // namespace

std::string JsonString(std::string_view text) {
  std::string json = "\"";
  while (!text.empty()) {
    const auto [code, bytes] = TakeCharacter(text);
    if (code == '"' || code == '\\') json += '\\';
    if (IsControl(code)) {
      json += fmt::format("\\u{:04x}", code);
    } else {
      json += code == Character::kInvalid ? kReplacement : bytes;
    }
  }
  return json += '"';
}

std::string ValidUtf8(std::string_view text, bool without_nulls) {
  const auto is_plain = [](uint8_t byte) { return byte != 0 && byte < 0x80; };
  if (std::ranges::all_of(text, is_plain)) return std::string(text);
  std::string valid;
  while (!text.empty()) {
    const auto [code, bytes] = TakeCharacter(text);
    valid += code == Character::kInvalid || (code == 0 && without_nulls) ? kReplacement : bytes;
  }
  return valid;
}

bool HasControls(std::string_view text) {
  while (!text.empty()) {
    if (IsControl(TakeCharacter(text).code)) return true;
  }
  return false;
}

std::string CsvField(std::string_view text) {
  const bool quoted = text.find_first_of(",;\"\t\r\n") != std::string_view::npos;
  std::string field = quoted ? "\"" : "";
  if (IsFormula(text)) field += '\'';
  while (!text.empty()) {
    const auto [code, bytes] = TakeCharacter(text);
    if (code == '"') field += '"';
    // CSV has no escapes, and is often printed to a terminal.
    const bool unsafe = IsControl(code) && code != '\t' && code != '\r' && code != '\n';
    field += unsafe || code == Character::kInvalid ? kReplacement : bytes;
  }
  if (quoted) field += '"';
  return field;
}

std::string FoldedFrame(std::string_view text) {
  std::string frame;
  while (!text.empty()) {
    const auto [code, bytes] = TakeCharacter(text);
    frame += code == ';'                   ? ":"
             : IsControl(code)             ? " "
             : code == Character::kInvalid ? kReplacement
                                           : bytes;
  }
  return frame.find_first_not_of(' ') == std::string::npos ? "[unnamed]" : frame;
}

std::string TerminalText(std::string_view text) {
  std::string line;
  while (!text.empty()) {
    const auto [code, bytes] = TakeCharacter(text);
    if (code == '\n') {
      line += "\\n";
    } else if (code == Character::kInvalid || IsControl(code)) {
      for (const char byte : bytes) line += fmt::format("\\x{:02x}", static_cast<uint8_t>(byte));
    } else {
      line += bytes;
    }
  }
  return line;
}

std::string HtmlText(std::string_view text) {
  std::string html;
  for (const char byte : TerminalText(text)) {
    if (std::string_view("&<>\"'").find(byte) == std::string_view::npos) {
      html += byte;
    } else {
      html += fmt::format("&#{};", int{byte});
    }
  }
  return html;
}

}  // namespace gpuprof
