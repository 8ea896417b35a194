// The program may need the last of a file system, so our files leave some of it alone.
#pragma once

#include <linux/magic.h>
#include <sys/vfs.h>

#include <algorithm>
#include <cstdint>

namespace gpuprof {

class FreeSpace {
 public:
  // Of the file's file system. One that tells no size has room for anything.
  explicit FreeSpace(int descriptor) {
    struct statfs system{};
    if (fstatfs(descriptor, &system) != 0 || system.f_blocks == 0) return;
    size_ = uint64_t{system.f_blocks} * system.f_bsize;
    free_ = uint64_t{system.f_bavail} * system.f_bsize;
    is_memory_ = system.f_type == TMPFS_MAGIC;
  }

  // A spool can go elsewhere, so it keeps out of small file systems altogether. A program's shared
  // memory is sparse, and a store to it is a SIGBUS once /dev/shm is full.
  bool SuitsSpool(uint64_t bytes) const {
    return free_ >= bytes + std::max(kReserve, is_memory_ ? size_ / 2 : 0);
  }
  bool SuitsTrace(uint64_t bytes) const { return free_ >= bytes + std::min(kReserve, size_ / 8); }

 private:
  static constexpr uint64_t kReserve = 256 << 20;

  uint64_t size_ = 0, free_ = UINT64_MAX;
  bool is_memory_ = false;
};

}  // namespace gpuprof
