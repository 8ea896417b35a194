// Numbers and names as people read them in a terminal. Text here is valid UTF-8.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace gpuprof {

std::string ReadableTime(uint64_t nanoseconds);    // "12.3 ms"
std::string ReadableInstant(int64_t nanoseconds);  // "0.012345678 s"
std::string ReadableBytes(uint64_t bytes);         // "4.10 kB", in powers of 1000

// In terminal columns.
size_t DisplayWidth(std::string_view text);

// Replaces the middle with "...", as needed to fit.
std::string Shorten(std::string_view text, size_t width);

// For C++ names, sites and stacks. It gives up the parameters, then scopes, then template arguments
// from the inside out, except for a generic kernel's functor. A trailing " (file:line)" goes last.
std::string ShortenCode(std::string_view text, size_t width);

}  // namespace gpuprof
