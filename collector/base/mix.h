// Hashing of a few words, where two inputs with the same result would go unnoticed.
#pragma once

#include <cstdint>

namespace gpuprof {

// Folds two more words into a hash, with one multiplication whose halves are both kept.
inline uint64_t MixWords(uint64_t hash, uint64_t first, uint64_t second) {
  const __uint128_t product =
      __uint128_t{hash ^ first ^ 0x9E3779B97F4A7C15} * (second ^ 0xBF58476D1CE4E5B9);
  return static_cast<uint64_t>(product) ^ static_cast<uint64_t>(product >> 64);
}

}  // namespace gpuprof
