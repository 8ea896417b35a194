#pragma once

#include <cstdint>
#include <cstring>
#include <string>

#include "viewer-export/base/scratch_file.h"

namespace gpuprof {

// Blocks of bytes: the first in memory, so that small jobs need no file, and the rest in one.
// A block is read and written whole. Only reading may be done by several threads at once.
class SpillBuffer {
 public:
  // Returns the block's place.
  uint64_t Append(const void* bytes, size_t size) {
    if (memory_.size() + size <= kMemoryBytes) {
      memory_.append(static_cast<const char*>(bytes), size);
      return memory_.size() - size;
    }
    file_.Append(bytes, size);
    return kMemoryBytes + file_.Size() - size;
  }

  void Read(uint64_t place, void* bytes, size_t size) const {
    if (place >= kMemoryBytes) return file_.Read(place - kMemoryBytes, bytes, size);
    std::memcpy(bytes, &memory_[place], size);
  }

  void Write(uint64_t place, const void* bytes, size_t size) {
    if (place >= kMemoryBytes) return file_.Write(place - kMemoryBytes, bytes, size);
    std::memcpy(&memory_[place], bytes, size);
  }

 private:
  static constexpr size_t kMemoryBytes = 8 << 20;

  std::string memory_;
  ScratchFile file_;
};

}  // namespace gpuprof
