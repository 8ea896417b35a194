// Shortens the names of one column so that they can still be told apart.
#pragma once

#include <map>
#include <string>

namespace gpuprof {

// The shortened text for each whole one, as TerminalText gives it.
using ShortNames = std::map<std::string, std::string>;

// A stack that loses frames begins with "... > ". Names that would come out alike end with the
// words in which they differ, in brackets.
void ShortenApart(ShortNames& names, size_t width, bool are_code);

}  // namespace gpuprof
