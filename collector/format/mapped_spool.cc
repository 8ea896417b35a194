#include "collector/format/mapped_spool.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/vfs.h>

#include <cerrno>
#include <ctime>

namespace gpuprof::format {

MappedSpool::MappedSpool(const std::string& path, int access)
    : file_(open(path.c_str(), access | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK)) {
  if (!file_ || fstat(file_.Get(), &status_) != 0) {
    error_ = errno;
    return;
  }
  if (!S_ISREG(status_.st_mode) || status_.st_size == 0) return;
  void* start = mmap(nullptr, status_.st_size, PROT_READ, MAP_SHARED, file_.Get(), 0);
  if (start == MAP_FAILED) {
    error_ = errno;
    return;
  }
  // Most of the file is holes, which are not worth reading ahead.
  madvise(start, status_.st_size, MADV_RANDOM);
  bytes_ = {static_cast<const char*>(start), static_cast<size_t>(status_.st_size)};
}

MappedSpool::~MappedSpool() {
  if (!bytes_.empty()) munmap(const_cast<char*>(bytes_.data()), bytes_.size());
}

const SpoolHeader* MappedSpool::Header() const {
  const auto* header = reinterpret_cast<const SpoolHeader*>(bytes_.data());
  const bool valid = bytes_.size() >= kSpoolHeaderBytes && Load(header->magic) == kSpoolMagic;
  return valid ? header : nullptr;
}

// The recording process holds an exclusive lock for as long as it has the spool mapped. Seen over
// a network the lock may not show, and a recent write to the trace has to count as well.
bool MappedSpool::IsLive(int lock, time_t written_at) const {
  constexpr time_t kHeartbeatSeconds = 10;
  if (flock(file_.Get(), lock | LOCK_NB) != 0 && errno == EWOULDBLOCK) return true;
  if (!OverwritesInPlace(file_.Get())) return time(nullptr) - written_at < kHeartbeatSeconds;
  CoverHoles();
  return false;
}

// In a tmpfs even a load from a hole takes a page, and so is a SIGBUS when there is none.
void MappedSpool::CoverHoles() const {
  struct statfs system;
  if (fstatfs(file_.Get(), &system) != 0 || system.f_type != TMPFS_MAGIC) return;
  const auto size = static_cast<off_t>(bytes_.size());
  for (off_t hole = 0; (hole = lseek(file_.Get(), hole, SEEK_HOLE)) >= 0 && hole < size;) {
    const off_t data = lseek(file_.Get(), hole, SEEK_DATA);
    const off_t end = data > hole ? std::min(data, size) : size;
    if (mmap(const_cast<char*>(bytes_.data()) + hole, end - hole, PROT_READ,
             MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == MAP_FAILED) {
      return;
    }
    hole = end;
  }
}

}  // namespace gpuprof::format
