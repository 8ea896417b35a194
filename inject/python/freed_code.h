// Notices when a code object is freed, since other code can then get its address. We stand in front
// of the code type's destructor. Everything here is async-signal-safe.
#pragma once

#include <atomic>
#include <cstdint>

#include "inject/python/layout.h"

namespace gpuprof::python {

// Whether code that is freed from now on will be noticed. The first call sets that up, and says no.
bool NoticesFreedCode(const Layout& layout);

// How many code objects have been freed, by a hash of their address.
inline constinit std::atomic<uint32_t> freed_code_counts[1 << 12]{};

inline size_t HashOfCode(uint64_t code) { return code * 0x9E3779B97F4A7C15 >> 32; }

// A number that changes when the code at this address is freed, and seldom otherwise.
inline uint32_t GenerationOfCode(uint64_t code) {
  return freed_code_counts[HashOfCode(code) % std::size(freed_code_counts)];
}

// One number for many code objects: it changes when any watched one is freed, or when freed code
// would no longer be noticed. Read it before watching.
uint64_t EpochOfWatchedCode(const Layout& layout);
void WatchCodeAt(uint64_t code);

}  // namespace gpuprof::python
