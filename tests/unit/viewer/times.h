#pragma once

#include <cstdint>

namespace gpuprof::test {

inline constexpr uint64_t kUs = 1000, kMs = 1'000'000, kSecond = 1'000'000'000;

}  // namespace gpuprof::test
