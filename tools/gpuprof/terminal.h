// What stdout and stderr can show besides plain lines.
#pragma once

#include <string>
#include <string_view>

namespace gpuprof {

enum class Colour { kRed = 31, kGreen = 32, kYellow = 33 };

// Plain unless `descriptor` is a terminal and NO_COLOR is unset or empty.
std::string Coloured(std::string_view text, Colour colour, int descriptor);

// The width that stderr has for a status line: 0 for a file or a dumb terminal, or in the
// background.
size_t StatusWidth();

// These write to stderr, from any thread. The status is a last line that the next call replaces.
void ShowStatus(std::string_view text);
void WriteLine(std::string_view text);

// A write to a closed pipe then ends gpuprof without a word, whatever its parent did to SIGPIPE.
void EndQuietlyOnClosedPipe();

}  // namespace gpuprof
