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
  SpillBuffer() = default;
  explicit SpillBuffer(size_t memory_bytes) : memory_bytes_(memory_bytes) {}

  // Returns the block's place.
  uint64_t Append(const void* bytes, size_t size) {
    if (memory_.size() + size <= memory_bytes_) {
      memory_.append(static_cast<const char*>(bytes), size);
      return memory_.size() - size;
    }
    file_.Append(bytes, size);
    return memory_bytes_ + file_.Size() - size;
  }

  void Read(uint64_t place, void* bytes, size_t size) const {
    if (place >= memory_bytes_) return file_.Read(place - memory_bytes_, bytes, size);
    std::memcpy(bytes, &memory_[place], size);
  }

  void Write(uint64_t place, const void* bytes, size_t size) {
    if (place >= memory_bytes_) return file_.Write(place - memory_bytes_, bytes, size);
    std::memcpy(&memory_[place], bytes, size);
  }

 private:
  size_t memory_bytes_ = 8 << 20;
  std::string memory_;
  ScratchFile file_;
};

}  // namespace gpuprof
