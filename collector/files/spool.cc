#include "collector/files/spool.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <cerrno>

#include "collector/files/free_space.h"
#include "collector/format/file.h"

namespace gpuprof {

int Spool::Create(const std::string& path, mode_t mode) {
  const format::File file(
      open(path.c_str(), O_RDWR | O_CREAT | O_EXCL | O_NOFOLLOW | O_CLOEXEC, mode));
  if (!file) return errno;
  struct stat status{};
  fstat(file.Get(), &status);
  // The mapping keeps the lock, so readers see it for exactly as long as this image lives.
  flock(file.Get(), LOCK_EX);
  constexpr size_t kBeforeModules = offsetof(format::SpoolHeader, tables.modules);
  header_ =
      static_cast<format::SpoolHeader*>(Map(file.Get(), format::kSpoolHeaderBytes, kBeforeModules));
  if (header_ == nullptr) {
    const int error = errno;
    unlink(path.c_str());
    return error;
  }
  path_ = path;
  inode_ = status.st_ino;
  Publish();
  return 0;
}

void* Spool::Grow(size_t bytes) {
  const format::File file(open(path_.c_str(), O_RDWR | O_NOFOLLOW | O_CLOEXEC));
  struct stat status;
  if (!file || fstat(file.Get(), &status) != 0) return nullptr;
  errno = ESTALE;
  return status.st_ino == inode_ ? Map(file.Get(), bytes, sizeof(format::ChannelHeader)) : nullptr;
}

bool Spool::HasRoom() const {
  const format::File file(open(path_.c_str(), O_PATH | O_NOFOLLOW | O_CLOEXEC));
  return FreeSpace(file.Get()).SuitsSpool(0);
}

void* Spool::Map(int descriptor, size_t bytes, size_t allocated) {
  if (!FreeSpace(descriptor).SuitsSpool(bytes)) {
    errno = ENOSPC;
    return nullptr;
  }
  if (ftruncate(descriptor, size_ + bytes) != 0) return nullptr;
  // Without blocks of its own, a store to the mapping would be a SIGBUS on a full disk.
  if (const int error =
          posix_fallocate(descriptor, size_, format::RoundUp(allocated, getpagesize()))) {
    errno = error;
    return nullptr;
  }
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, size_);
  if (memory == MAP_FAILED) return nullptr;
  madvise(memory, bytes, MADV_DONTFORK);
  // Otherwise the first touch reads megabytes of zeros ahead.
  madvise(memory, bytes, MADV_RANDOM);
  size_ += bytes;
  return memory;
}

void Spool::Remove() {
  if (Exists()) unlink(path_.c_str());
  is_removed_ = true;
}

}  // namespace gpuprof
