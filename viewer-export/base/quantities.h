// Times and sizes as people read them.
#pragma once

#include <cstdint>
#include <string>

namespace gpuprof {

std::string ReadableTime(uint64_t nanoseconds);    // "12.3 ms"
std::string ReadableInstant(int64_t nanoseconds);  // "0.012345678 s"
std::string ReadableBytes(uint64_t bytes);         // "4.10 kB", in powers of 1000

}  // namespace gpuprof
