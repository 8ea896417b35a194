// Reads the kernel's one-line files.
#pragma once

#include <fcntl.h>

#include <algorithm>
#include <string>

#include "collector/base/system.h"

namespace gpuprof {

// Returns at most the first `limit` bytes, and nothing on failure.
inline std::string ReadSmallFile(const char* path, size_t limit = 256) {
  std::string text(limit, 0);
  const long file = Syscall(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC);
  if (file < 0) return {};
  const long size = Syscall(SYS_read, file, text.data(), limit);
  Syscall(SYS_close, file);
  text.resize(std::max(size, 0L));
  return text;
}

}  // namespace gpuprof
