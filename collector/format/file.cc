#include "collector/format/file.h"

#include <linux/magic.h>
#include <sys/vfs.h>

#include <cerrno>

namespace gpuprof::format {

bool WriteAt(int descriptor, std::string_view bytes, uint64_t offset) {
  while (!bytes.empty()) {
    const ssize_t written = pwrite(descriptor, bytes.data(), bytes.size(), offset);
    if (written < 0 && errno == EINTR) continue;
    if (written == 0) errno = ENOSPC;
    if (written <= 0) return false;
    bytes.remove_prefix(written);
    offset += written;
  }
  return true;
}

bool OverwritesInPlace(int descriptor) {
  constexpr long kXfsMagic = 0x58465342;  // Missing from older kernel headers.
  struct statfs system;
  if (fstatfs(descriptor, &system) != 0) return false;
  return system.f_type == EXT4_SUPER_MAGIC || system.f_type == kXfsMagic ||
         system.f_type == TMPFS_MAGIC || system.f_type == OVERLAYFS_SUPER_MAGIC;
}

}  // namespace gpuprof::format
