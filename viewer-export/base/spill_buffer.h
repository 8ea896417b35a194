#pragma once

#include <cstdint>
#include <cstring>
#include <memory>
#include <mutex>
#include <string>

#include "viewer-export/base/scratch_file.h"

namespace gpuprof {

// Blocks of bytes: the latest in memory, so that small jobs need no file, and the rest in one.
// A block is read and written whole. Any thread may do either.
class SpillBuffer {
 public:
  SpillBuffer() = default;
  explicit SpillBuffer(size_t memory_bytes) : memory_bytes_(memory_bytes) {}

  // Returns the block's place.
  uint64_t Append(const void* bytes, size_t size) {
    const std::lock_guard lock(*mutex_);
    if (!memory_.empty() && memory_.size() + size > memory_bytes_) {
      file_.Append(memory_.data(), memory_.size());
      memory_.clear();
    }
    memory_.append(static_cast<const char*>(bytes), size);
    return file_.Size() + memory_.size() - size;
  }

  void Read(uint64_t place, void* bytes, size_t size) const {
    if (const std::lock_guard lock(*mutex_); place >= file_.Size()) {
      std::memcpy(bytes, &memory_[place - file_.Size()], size);
      return;
    }
    file_.Read(place, bytes, size);
  }

  void Write(uint64_t place, const void* bytes, size_t size) {
    const std::lock_guard lock(*mutex_);
    if (place < file_.Size()) return file_.Write(place, bytes, size);
    std::memcpy(&memory_[place - file_.Size()], bytes, size);
  }

 private:
  size_t memory_bytes_ = 2 << 20;
  std::unique_ptr<std::mutex> mutex_ = std::make_unique<std::mutex>();
  std::string memory_;
  ScratchFile file_;
};

}  // namespace gpuprof
