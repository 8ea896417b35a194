#include "collector/format/spool_recovery.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <cerrno>
#include <cstring>

#include "collector/format/file.h"
#include "collector/format/frame_builder.h"
#include "collector/format/framing.h"
#include "collector/format/mapped_spool.h"

namespace gpuprof::format {
namespace {

using Status = SpoolTail::Status;

constexpr int kSnapshotAttempts = 8;
// Far above what real rings hold. Damaged ones can refer to one large entry over and over.
constexpr size_t kMaxRecoveredBytes = 256 << 20;

struct UnreadRecords {
  ChannelView view;
  Cursor cursor;
  uint64_t head;
};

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

  // All heads are read first, so that a live process's threads are cut at the same moment.
  std::vector<UnreadRecords> channels;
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
    const Cursor cursor = channel.cursors[commits % 2];
    uint64_t head = Load(channel.head);
    if (const uint64_t in_memory = Load(channel.in_memory_after)) {
      head = std::max(cursor.position, in_memory - 1);
    }
    channels.push_back({{{ring, ring_words}, {ring + ring_words, dictionary_words}}, cursor, head});
    offset += ChannelBytes(ring_words, dictionary_words);
  }
  for (auto& [view, cursor, head] : channels) {
    while (cursor.position != head) {
      if (recovered_bytes > kMaxRecoveredBytes ||
          !builder.Add(view, cursor, head, checkpoint.clock)) {
        tail.damaged_bytes += 8 * std::min(head - cursor.position, view.ring.size());
        break;
      }
      if (builder.Full()) finish_frame();
    }
  }
  // A live spool may have grown since it was mapped.
  if (offset < size && !live) tail.damaged_bytes += size - offset;

  facts.process = View(header.process);
  facts.ending = EndingOf(state, live, death);
  finish_frame();
  return tail;
}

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
  SpoolTail tail = RecoverSpool(spool.Bytes(), token, spool.IsLive(lock, status.st_mtime), death);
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
  const MappedSpool spool(spool_path, O_RDWR);
  const auto refuse = [] {
    errno = 0;
    return false;
  };
  const File trace(open(trace_path.c_str(), O_RDWR | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK));
  struct stat status;
  if (!trace || fstat(trace.Get(), &status) != 0 || spool.IsLive(LOCK_EX, status.st_mtime))
    return refuse();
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
         WriteAt(trace.Get(), tail.frames, tail.trace_bytes) &&
         (OverwritesInPlace(trace.Get()) || fdatasync(trace.Get()) == 0) &&
         unlink(spool_path.c_str()) == 0;
}

}  // namespace gpuprof::format
