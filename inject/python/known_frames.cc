#include "inject/python/known_frames.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <bit>
#include <cstring>

#include "collector/base/system.h"

namespace gpuprof::python {

// Zeroed memory is an empty table, and a constructor would touch all its pages.
void CreateKnownFrames() {
  if (known_frames == nullptr) {
    known_frames = static_cast<KnownFrames*>(MapMemory(sizeof(KnownFrames)));
  }
}

// The newest comes first, and the oldest goes.
void KnownFrames::Add(uint64_t key, Place place) {
  auto word = std::bit_cast<uint64_t>(place);
  uint64_t check = key ^ word;
  for (Entry& entry : buckets_[key % std::size(buckets_)].entries) {
    check = entry.check.exchange(check);
    word = entry.place.exchange(word);
    if (check == 0) break;
  }
}

uint32_t KnownFrames::Store(Function function) {
  const Sizes sizes{static_cast<uint16_t>(function.name.size()),
                    static_cast<uint16_t>(function.file.size())};
  const uint32_t bytes = sizeof sizes + sizes.name + sizes.file;
  uint32_t start = text_used_;
  do {
    if (start + bytes >= sizeof text_) return 0;
  } while (!text_used_.compare_exchange_weak(start, start + bytes));
  std::memcpy(&text_[start], &sizes, sizeof sizes);
  start += sizeof sizes;
  function.name.copy(&text_[start], sizes.name);
  function.file.copy(&text_[start + sizes.name], sizes.file);
  return start;
}

uint32_t KnownFrames::Intern(Function function) {
  constexpr size_t kMaxProbes = 32;
  const uint64_t hash = XXH3_64bits(function.name.data(), function.name.size()) +
                        3 * XXH3_64bits(function.file.data(), function.file.size());
  for (size_t probe = 0; probe < kMaxProbes; ++probe) {
    std::atomic<uint32_t>& slot = functions_[(hash + probe) % std::size(functions_)];
    uint32_t found = slot;
    if (found == 0) {
      // If another thread takes the slot meanwhile, the texts may come to be stored twice.
      const uint32_t stored = Store(function);
      slot.compare_exchange_strong(found, stored);
      return stored;
    }
    const Function known = FunctionAt(found);
    if (known.name == function.name && known.file == function.file) return found;
  }
  return 0;
}

}  // namespace gpuprof::python
