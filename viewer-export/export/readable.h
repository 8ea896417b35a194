// Numbers and names as people read them in a terminal. Text here is valid UTF-8.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace gpuprof {

std::string ReadableTime(uint64_t nanoseconds);  // "12.3 ms"
std::string ReadableBytes(uint64_t bytes);       // "4.10 kB", in powers of 1000

// In terminal columns.
size_t DisplayWidth(std::string_view text);

// Replaces the middle with "...", as needed to fit.
std::string Shorten(std::string_view text, size_t width);

// For C++ names. Before it cuts the name itself it gives up the parameters, then template arguments
// from the inside out, then the outer namespaces. A trailing " (file:line)" stays.
std::string ShortenCode(std::string_view text, size_t width);

}  // namespace gpuprof
