#include "viewer-export/input/foreign/hash.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace gpuprof::foreign {

uint64_t Hash(uint64_t first, uint64_t second, uint64_t third) {
  const uint64_t words[] = {first, second, third};
  return XXH64(words, sizeof words, 0);
}

uint64_t Hash(std::string_view text) { return XXH64(text.data(), text.size(), 0); }

}  // namespace gpuprof::foreign
