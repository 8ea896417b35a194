// The one escaper of each output format. Each takes any bytes and gives valid UTF-8.
#pragma once

#include <string>
#include <string_view>

namespace gpuprof {

// A string literal, with its quotes.
std::string JsonString(std::string_view text);

// For a format that quotes text itself. What is not UTF-8, and with `without_nulls` each zero byte,
// becomes U+FFFD.
std::string ValidUtf8(std::string_view text, bool without_nulls = false);

// Whether it has a character that must not reach a terminal as it is.
bool HasControls(std::string_view text);

// One field. Text that a spreadsheet would run as a formula gets a leading apostrophe.
std::string CsvField(std::string_view text);

// One frame of a folded stack: never empty, and without ';' or line breaks.
std::string FoldedFrame(std::string_view text);

// One line for a terminal, with controls and invalid bytes spelt out: "\x1b".
std::string TerminalText(std::string_view text);

// The same line, for HTML's text or a quoted attribute.
std::string HtmlText(std::string_view text);

}  // namespace gpuprof
