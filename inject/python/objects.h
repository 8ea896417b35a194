// Reads Python's objects without the GIL, and without calling the interpreter. An address may be
// anything, so every answer may be "none", which for an object is 0. Async-signal-safe.
#pragma once

#include <atomic>
#include <optional>
#include <string_view>

#include "inject/python/memory.h"

namespace gpuprof::python {

// A string that is a key in dictionaries. It remembers the object that last held its text, which
// saves reading the other keys.
struct Key {
  std::string_view text;
  std::atomic<uint64_t> object{0};
};

class Objects {
 public:
  Objects(const Layout& layout, Memory& memory) : layout_(layout), memory_(memory) {}

  // `offset` is as in a build with the GIL.
  uint64_t Field(uint64_t object, uint32_t offset) {
    return memory_.Get(object + layout_.InObject(offset));
  }
  bool IsA(uint64_t object, uint64_t type) { return Field(object, kObjectType) == type; }
  // False for an object that is being freed, or has been, which may still have its type.
  bool IsReferenced(uint64_t object);

  // Writes a string's text, or the end of a long one, as UTF-8. Gives "?" for a subclass of str,
  // and if the buffer is too small.
  std::optional<std::string_view> Text(uint64_t string, std::span<char> buffer);
  // The lowest 60 bits of a number that has over 30.
  uint64_t LongNumber(uint64_t number);

  uint64_t Value(uint64_t dictionary, Key& key);
  // Only an attribute that the instance itself has, not its class.
  uint64_t Attribute(uint64_t object, Key& name);

 private:
  // `values` is 0 if they are with their keys.
  uint64_t ValueAmong(uint64_t keys, uint64_t values, Key& key);

  const Layout& layout_;
  Memory& memory_;
};

}  // namespace gpuprof::python
