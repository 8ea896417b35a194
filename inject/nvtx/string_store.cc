#include "inject/nvtx/string_store.h"

#define XXH_INLINE_ALL
#include <fcntl.h>
#include <xxhash.h>

#include <mutex>
#include <new>

#include "collector/base/own_thread.h"
#include "collector/channel/event.h"
#include "collector/files/free_space.h"
#include "collector/format/file.h"
#include "inject/session/session.h"

namespace gpuprof {
namespace {

constexpr size_t kChunkBytes = 4 << 20;
constexpr size_t kWays = 4;

struct IndexEntry {
  uint64_t hash;
  const StoredString* string;
};

constinit const StoredString kEmpty{};
constinit std::mutex lock;
constinit IndexEntry index[1 << 14][kWays]{};
constinit char* chunk = nullptr;
constinit size_t chunk_used = kChunkBytes;

// Puts the same bytes, from an unnamed file, in the place of a full chunk. The kernel then loads
// only the pages that are read, and can drop them again. If it fails, the chunk stays in memory.
void MoveToFile(void* full_chunk) {
  UsePrivateDescriptors();
  const char* folder = ThePlan().output.spool_folders.back().c_str();
  const format::File file(open(folder, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600));
  if (file && FreeSpace(file.Get()).SuitsSpool(kChunkBytes) &&
      format::WriteAt(file.Get(), {static_cast<char*>(full_chunk), kChunkBytes}, 0) &&
      mmap(full_chunk, kChunkBytes, PROT_READ, MAP_PRIVATE | MAP_FIXED, file.Get(), 0) !=
          MAP_FAILED) {
    madvise(full_chunk, kChunkBytes, MADV_RANDOM);
  }
}

bool StartChunk() {
  auto* fresh = static_cast<char*>(MapMemory(kChunkBytes));
  if (fresh == nullptr) return false;
  char* full = std::exchange(chunk, fresh);
  chunk_used = 0;
  if (full == nullptr) return true;
  const ErrnoGuard errno_guard;
  // A thread of ours writes the file: it has its own descriptors, and blocks a file size limit's
  // signal.
  auto* mover = new (std::nothrow) OwnThread;
  if (mover == nullptr) return true;
  mover->Start("gprof-strings", MoveToFile, full);
  if (mover->Join(SteadyNs() + kSecond)) delete mover;
  return true;
}

}  // namespace

const StoredString* StoreString(std::string_view text) {
  if (text.empty()) return &kEmpty;
  const uint64_t hash = XXH3_64bits(text.data(), text.size()) | 1;
  const std::lock_guard guard(lock);
  auto& ways = index[(hash >> 32) % std::size(index)];
  for (const IndexEntry& entry : ways) {
    if (entry.hash == hash && entry.string != nullptr && entry.string->View() == text) {
      return entry.string;
    }
  }

  const size_t bytes = format::RoundUp(sizeof(StoredString) + text.size(), alignof(StoredString));
  if (chunk_used + bytes > kChunkBytes && !StartChunk()) {
    CountLoss(format::Loss::kNamesTruncated);
    return &kEmpty;
  }
  auto* stored = new (chunk + chunk_used) StoredString{hash, text.size()};
  chunk_used += bytes;
  text.copy(reinterpret_cast<char*>(stored + 1), text.size());
  std::shift_right(std::begin(ways), std::end(ways), 1);
  ways[0] = {hash, stored};
  return stored;
}

void ResetStringStoreInChild() {
  if (lock.try_lock()) return lock.unlock();
  // Another thread was in the middle of a change.
  new (&lock) std::mutex;
  chunk = nullptr;
  chunk_used = kChunkBytes;
}

}  // namespace gpuprof
