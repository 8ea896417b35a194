// Small file helpers for the writer and for recovery.
#pragma once

#include <unistd.h>

#include <cstdint>
#include <string_view>
#include <utility>

namespace gpuprof::format {

class File {
 public:
  explicit File(int descriptor = -1) : descriptor_(descriptor) {}
  File(File&& other) noexcept : descriptor_(other.Release()) {}
  File& operator=(File other) noexcept {
    std::swap(descriptor_, other.descriptor_);
    return *this;
  }
  ~File() {
    if (descriptor_ >= 0) close(descriptor_);
  }

  explicit operator bool() const { return descriptor_ >= 0; }
  int Get() const { return descriptor_; }
  int Release() { return std::exchange(descriptor_, -1); }

 private:
  int descriptor_;
};

// Writes all of `bytes`, or returns false with errno set.
bool WriteAt(int descriptor, std::string_view bytes, uint64_t offset);

// Whether the file is on a local file system that overwrites in place. Elsewhere a store to a
// shared mapping can fault on a full disk or stall on the network, and locks prove little.
bool OverwritesInPlace(int descriptor);

}  // namespace gpuprof::format
