// Names as people read them in a terminal. Text here is valid UTF-8.
#pragma once

#include <string>
#include <string_view>

namespace gpuprof {

// In terminal columns.
size_t DisplayWidth(std::string_view text);

// Replaces the middle with "...", as needed to fit.
std::string Shorten(std::string_view text, size_t width);

// For C++ names, sites and stacks. It gives up the parameters, then scopes, then template arguments
// from the inside out, except for a generic kernel's functor. A trailing " (file:line)" goes last.
std::string ShortenCode(std::string_view text, size_t width);

}  // namespace gpuprof
