// Keeps the text behind NVTX's domain and string handles, which must stay valid for ever.
#pragma once

#include <cstdint>
#include <string_view>

namespace gpuprof {

struct StoredString {
  uint64_t hash;  // 0 for the empty string alone.
  uint64_t size;
  std::string_view View() const { return {reinterpret_cast<const char*>(this + 1), size}; }
};

// Never returns null. Equal strings almost always get the same pointer. All but the latest few
// megabytes move to a temporary file, so memory stays bounded. Takes a lock; leaves errno alone.
const StoredString* StoreString(std::string_view text);

void ResetStringStoreInChild();

}  // namespace gpuprof
