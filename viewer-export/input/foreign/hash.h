// Hashes that go into imported traces, and so must be the same in every build.
#pragma once

#include <cstdint>
#include <string_view>

namespace gpuprof::foreign {

uint64_t Hash(uint64_t first, uint64_t second, uint64_t third = 0);
uint64_t Hash(std::string_view text);

}  // namespace gpuprof::foreign
