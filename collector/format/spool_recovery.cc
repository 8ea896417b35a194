#include "collector/format/spool_recovery.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <cerrno>
#include <cstring>
#include <ctime>

#include "collector/format/file.h"
#include "collector/format/frame_builder.h"
#include "collector/format/framing.h"

namespace gpuprof::format {
namespace {

using Status = SpoolTail::Status;

constexpr int kSnapshotAttempts = 8;
constexpr time_t kHeartbeatSeconds = 10;
// Far above what real rings hold. Damaged ones can refer to one large entry over and over.
constexpr size_t kMaxRecoveredBytes = 256 << 20;

SpoolTail Unusable(std::string problem) {
  return {.status = Status::kUnusable, .problem = std::move(problem)};
}

std::optional<Ending> EndingOf(uint64_t state, bool live, Ending death) {
  if (state == SpoolHeader::kFailed) return Ending::kLimit;
  if (live) return std::nullopt;
  return state == SpoolHeader::kExecuting ? Ending::kExec : death;
}

// The result is consistent only if `commits` has not changed by the end.
SpoolTail Snapshot(std::string_view spool, uint64_t commits, bool live, Ending death) {
  const auto& header = *reinterpret_cast<const SpoolHeader*>(spool.data());
  const Checkpoint checkpoint = header.checkpoints[commits % 2];
  SpoolTail tail{.status = Status::kRecovered, .live = live, .trace_bytes = checkpoint.trace_bytes};
  const uint64_t state = Load(header.state);
  if (state == SpoolHeader::kFinished) return tail;

  FrameBuilder builder(header.tables);
  Framer framer;
  FrameFacts facts{.alive_at = Load(header.alive_at), .wall_offset = checkpoint.wall_offset};
  uint32_t sequence = commits;
  size_t recovered_bytes = 0;
  const auto finish_frame = [&] {
    const std::string_view message = builder.Finish(facts);
    recovered_bytes += message.size();
    tail.frames += framer.Wrap(message, sequence++);
  };

  const uint64_t size = Load(header.size);
  uint64_t offset = kSpoolHeaderBytes;
  while (offset < size && offset + sizeof(ChannelHeader) <= spool.size()) {
    const char* start = spool.data() + offset;
    const auto& channel = *reinterpret_cast<const ChannelHeader*>(start);
    const uint64_t ring_words = Load(channel.ring_words);
    const uint64_t dictionary_words = Load(channel.dictionary_words);
    if (!std::has_single_bit(ring_words) || std::max(ring_words, dictionary_words) > spool.size() ||
        ChannelBytes(ring_words, dictionary_words) > spool.size() - offset) {
      break;
    }
    const auto* ring = reinterpret_cast<const uint64_t*>(start + sizeof(ChannelHeader));
    const ChannelView view{{ring, ring_words}, {ring + ring_words, dictionary_words}};
    Cursor cursor = channel.cursors[commits % 2];
    const uint64_t head = Load(channel.head);
    while (cursor.position != head) {
      if (recovered_bytes > kMaxRecoveredBytes ||
          !builder.Add(view, cursor, head, checkpoint.clock)) {
        tail.damaged_bytes += 8 * std::min(head - cursor.position, ring_words);
        break;
      }
      if (builder.Full()) finish_frame();
    }
    offset += ChannelBytes(ring_words, dictionary_words);
  }
  // A live spool may have grown since it was mapped.
  if (offset < size && !live) tail.damaged_bytes += size - offset;

  facts.process = View(header.process);
  facts.ending = EndingOf(state, live, death);
  finish_frame();
  return tail;
}

class MappedSpool {
 public:
  // Follows no link, and never waits on a pipe that was put in a spool's place.
  MappedSpool(const std::string& path, int access)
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
    bytes_ = {static_cast<const char*>(start), static_cast<size_t>(status_.st_size)};
  }
  ~MappedSpool() {
    if (!bytes_.empty()) munmap(const_cast<char*>(bytes_.data()), bytes_.size());
  }

  int Error() const { return error_; }
  int Descriptor() const { return file_.Get(); }
  uid_t Owner() const { return status_.st_uid; }
  std::string_view Bytes() const { return bytes_; }

  // Null unless the file is large enough and finished.
  const SpoolHeader* Header() const {
    const auto* header = reinterpret_cast<const SpoolHeader*>(bytes_.data());
    const bool valid = bytes_.size() >= kSpoolHeaderBytes && Load(header->magic) == kSpoolMagic;
    return valid ? header : nullptr;
  }

  // The recording process holds an exclusive lock for as long as it has the spool mapped. Seen over
  // a network the lock may not show, and a recent write to the trace has to count as well.
  bool IsLive(int lock, const struct stat& trace) const {
    if (flock(file_.Get(), lock | LOCK_NB) != 0 && errno == EWOULDBLOCK) return true;
    return !OverwritesInPlace(file_.Get()) && time(nullptr) - trace.st_mtime < kHeartbeatSeconds;
  }

 private:
  File file_;
  struct stat status_{};
  int error_ = 0;
  std::string_view bytes_;
};

// At most one frame is ever written and not yet committed. More means that the spool is an older
// copy, such as the one on disk after a power cut.
bool TraceIsNewer(int trace, uint64_t trace_size, uint64_t checkpoint) {
  char bytes[sizeof(FrameHeader)];
  if (pread(trace, bytes, sizeof bytes, checkpoint) != sizeof bytes) return false;
  const auto next = ParseFrameHeader({bytes, sizeof bytes});
  return next && trace_size > checkpoint + sizeof bytes + next->size;
}

SpoolTail ReadTail(const MappedSpool& spool, int lock, const File& trace, uint64_t token,
                   Ending death) {
  if (spool.Error() == ENOENT) return {};
  if (spool.Error() != 0) return Unusable(std::strerror(spool.Error()));
  struct stat status{};
  fstat(trace.Get(), &status);
  SpoolTail tail = RecoverSpool(spool.Bytes(), token, spool.IsLive(lock, status), death);
  if (tail.trace_bytes == Checkpoint::kWholeFile) {
    if (tail.live) return {.status = Status::kBusy, .live = true};
    tail.trace_bytes = status.st_size;
  }
  if (tail.status == Status::kRecovered && Load(spool.Header()->folding) == 0 &&
      TraceIsNewer(trace.Get(), status.st_size, tail.trace_bytes)) {
    return Unusable("it is older than its trace");
  }
  return tail;
}

bool Fold(const MappedSpool& spool, const std::string& spool_path, const std::string& trace_path,
          uint64_t token, Ending death) {
  const auto refuse = [] {
    errno = 0;
    return false;
  };
  const File trace(open(trace_path.c_str(), O_RDWR | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK));
  struct stat status;
  if (!trace || fstat(trace.Get(), &status) != 0 || spool.IsLive(LOCK_EX, status)) return refuse();
  const SpoolTail tail = ReadTail(spool, LOCK_EX, trace, token, death);
  // Folding must not hide damage, to the spool or to the trace.
  if (tail.status != Status::kRecovered || tail.live || tail.damaged_bytes != 0 ||
      static_cast<uint64_t>(status.st_size) < tail.trace_bytes) {
    return refuse();
  }
  for (unsigned i = 0; i < kMostSuccessors; ++i) unlink(SuccessorPath(trace_path, i).c_str());
  // The trace is about to grow, after which kWholeFile would be wrong.
  const std::string_view length(reinterpret_cast<const char*>(&tail.trace_bytes),
                                sizeof tail.trace_bytes);
  const size_t length_at = offsetof(SpoolHeader, checkpoints) +
                           spool.Header()->commits % 2 * sizeof(Checkpoint) +
                           offsetof(Checkpoint, trace_bytes);
  return WriteAt(spool.Descriptor(), length, length_at) &&
         WriteAt(spool.Descriptor(), "\1", offsetof(SpoolHeader, folding)) &&
         ftruncate(trace.Get(), tail.trace_bytes) == 0 &&
         WriteAt(trace.Get(), tail.frames, tail.trace_bytes) && fdatasync(trace.Get()) == 0 &&
         unlink(spool_path.c_str()) == 0;
}

// A later process may have written another trace under the name that the spool remembers.
bool IsSameTrace(const std::string& trace_path, const SpoolHeader& header) {
  const File trace(open(trace_path.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK));
  FrameHeader first;
  return pread(trace.Get(), &first, sizeof first, sizeof(FileHeader)) == sizeof first &&
         first.payload_checksum == header.first_frame_checksum;
}

}  // namespace

SpoolTail RecoverSpool(std::string_view spool, uint64_t token, bool live, Ending death) {
  const auto* header = reinterpret_cast<const SpoolHeader*>(spool.data());
  if (spool.size() < kSpoolHeaderBytes || Load(header->magic) != kSpoolMagic) {
    return Unusable("it is incomplete, or not a spool");
  }
  if (header->version > kSpoolVersion) return Unusable("a newer version of gpuprof wrote it");
  if (token != 0 && header->token != token) return Unusable("it belongs to another trace");

  for (int attempt = 0; attempt < kSnapshotAttempts; ++attempt) {
    const uint64_t commits = Load(header->commits);
    SpoolTail tail = Snapshot(spool, commits, live, death);
    ReadFence();
    if (Load(header->commits) == commits) return tail;
  }
  return {.status = Status::kBusy, .live = true};
}

SpoolTail ReadSpoolTail(const std::string& spool_path, const std::string& trace_path,
                        uint64_t token) {
  const File trace(open(trace_path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  return ReadTail(MappedSpool(spool_path, O_RDONLY), LOCK_SH, trace, token, Ending::kUnclean);
}

bool FoldSpool(const std::string& spool_path, const std::string& trace_path, uint64_t token,
               Ending death) {
  return Fold(MappedSpool(spool_path, O_RDWR), spool_path, trace_path, token, death);
}

void FoldDeadSpools(const std::string& folder) {
  const std::unique_ptr<DIR, int (*)(DIR*)> listing(opendir(folder.c_str()), closedir);
  if (!listing) return;
  while (const dirent* entry = readdir(listing.get())) {
    const std::string_view name = entry->d_name;
    if (!name.starts_with(kSharedSpoolPrefix) || !name.ends_with(kSpoolSuffix)) continue;
    const std::string path = folder + "/" + entry->d_name;
    const MappedSpool spool(path, O_RDWR);
    if (spool.Header() == nullptr || spool.Owner() != geteuid()) continue;
    const std::string trace_path(View(spool.Header()->trace_path));
    if (IsSameTrace(trace_path, *spool.Header()))
      Fold(spool, path, trace_path, 0, Ending::kUnclean);
  }
}

}  // namespace gpuprof::format
