// The functions and lines of the instructions that stacks have had, for all threads and their
// signal handlers. Nobody waits, and nothing here points into the interpreter's memory.
#pragma once

#include <atomic>
#include <bit>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string_view>

namespace gpuprof::python {

class KnownFrames {
 public:
  // `function` comes from Intern. It is 0 for a frame that stacks leave out.
  struct Place {
    uint32_t function, line;
  };
  struct Function {
    std::string_view name, file;
  };

  // A key is a hash of 64 bits. A place may be forgotten when others need its room.
  std::optional<Place> Find(uint64_t key) const;
  void Add(uint64_t key, Place place);

  // Keeps one copy of a function's texts for good, which are at most 64 KiB each. Returns 0 if
  // there is no room.
  uint32_t Intern(Function function);
  Function FunctionAt(uint32_t function) const;

 private:
  // `check` is the key combined with `place`, so an entry that two writers have mixed, or that is
  // half written, matches no key.
  struct Entry {
    std::atomic<uint64_t> check, place;
  };
  struct alignas(64) Bucket {
    Entry entries[4];
  };
  struct Sizes {
    uint16_t name, file;
  };

  uint32_t Store(Function function);

  Bucket buckets_[1 << 13];
  std::atomic<uint32_t> functions_[1 << 16];  // By a hash of their texts.
  std::atomic<uint32_t> text_used_;
  char text_[6 << 20];  // For each function its Sizes and texts. Only what is used takes memory.
};

inline std::optional<KnownFrames::Place> KnownFrames::Find(uint64_t key) const {
  for (const Entry& entry : buckets_[key % std::size(buckets_)].entries) {
    const uint64_t place = entry.place.load(std::memory_order_acquire);
    if ((entry.check.load(std::memory_order_relaxed) ^ place) == key) {
      return std::bit_cast<Place>(place);
    }
  }
  return std::nullopt;
}

inline KnownFrames::Function KnownFrames::FunctionAt(uint32_t function) const {
  Sizes sizes;
  std::memcpy(&sizes, &text_[function - sizeof sizes], sizeof sizes);
  return {{&text_[function], sizes.name}, {&text_[function + sizes.name], sizes.file}};
}

// Null if memory is out. It is set before the interpreter is known, and a forked child keeps it.
inline constinit KnownFrames* known_frames = nullptr;
void CreateKnownFrames();

}  // namespace gpuprof::python
