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
    std::unique_lock lock(locks_->memory);
    const uint64_t place = spilled_ + memory_.size();
    memory_.append(static_cast<const char*>(bytes), size);
    if (memory_.size() < memory_bytes_) return place;
    // Fresh pages can take milliseconds to get, and meanwhile others add to the second buffer.
    const std::lock_guard writing(locks_->file);
    spilled_ += memory_.size();
    memory_.swap(written_);
    memory_.clear();
    lock.unlock();
    file_.Append(written_.data(), written_.size());
    return place;
  }

  void Read(uint64_t place, void* bytes, size_t size) const {
    if (const std::lock_guard lock(locks_->memory); place >= spilled_) {
      std::memcpy(bytes, &memory_[place - spilled_], size);
      return;
    }
    AwaitFile();
    file_.Read(place, bytes, size);
  }

  void Write(uint64_t place, const void* bytes, size_t size) {
    if (const std::lock_guard lock(locks_->memory); place >= spilled_) {
      std::memcpy(&memory_[place - spilled_], bytes, size);
      return;
    }
    AwaitFile();
    file_.Write(place, bytes, size);
  }

 private:
  struct Locks {
    std::mutex memory, file;  // In the order in which they are taken.
  };

  // A block that has left memory may still be on its way.
  void AwaitFile() const { const std::lock_guard lock(locks_->file); }

  size_t memory_bytes_ = 1 << 20;
  std::unique_ptr<Locks> locks_ = std::make_unique<Locks>();
  std::string memory_, written_;
  uint64_t spilled_ = 0;
  ScratchFile file_;
};

}  // namespace gpuprof
