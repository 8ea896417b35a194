#include "viewer-export/base/chunk.h"

#include <sys/mman.h>
#include <sys/resource.h>

#include <algorithm>
#include <atomic>
#include <mutex>
#include <new>
#include <thread>
#include <utility>
#include <vector>

namespace gpuprof {
namespace {

// Login nodes often limit a process's memory, and files will then do.
size_t PlentifulChunks() {
  constexpr rlim_t kShareOfLimit = 16;
  rlim_t bytes = 92 << 20;
  for (const auto resource : {RLIMIT_AS, RLIMIT_DATA}) {
    if (rlimit limit{}; getrlimit(resource, &limit) == 0) {
      bytes = std::min(bytes, limit.rlim_cur / kShareOfLimit);
    }
  }
  return bytes / Chunk::kBytes;
}

struct Spare {
  void* memory;
  std::thread::id user = std::this_thread::get_id();  // The latest.
};

std::atomic<size_t> chunks_in_use = 0;
std::mutex spare_chunks_mutex;
std::vector<Spare> spare_chunks;

// Sorters write to many places at once, so it pays to have all of them in a few huge pages.
void MakeSpareChunks() {
  constexpr size_t kHugePage = 2 << 20;
  void* mapped =
      mmap(nullptr, 2 * kHugePage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) throw std::bad_alloc();
  const size_t before = kHugePage - reinterpret_cast<uintptr_t>(mapped) % kHugePage;
  char* page = static_cast<char*>(mapped) + before;
  munmap(mapped, before);
  if (before != kHugePage) munmap(page + kHugePage, kHugePage - before);
  madvise(page, kHugePage, MADV_HUGEPAGE);
  for (size_t at = 0; at < kHugePage; at += Chunk::kBytes) spare_chunks.push_back({page + at});
}

// A thread takes its own if it can. To write to one that is in another core's cache is slow, and
// very slow if that core is on another die. Failing that, it takes the one that has lain longest.
void* TakeChunkMemory() {
  const std::lock_guard lock(spare_chunks_mutex);
  if (spare_chunks.empty()) MakeSpareChunks();
  const auto own = std::ranges::find(spare_chunks.rbegin(), spare_chunks.rend(),
                                     std::this_thread::get_id(), &Spare::user);
  const auto taken = own != spare_chunks.rend() ? own.base() - 1 : spare_chunks.begin();
  void* memory = taken->memory;
  spare_chunks.erase(taken);
  return memory;
}

}  // namespace

Chunk::Chunk() : memory_(TakeChunkMemory()) { ++chunks_in_use; }

void Chunk::KeepAsSpare::operator()(void* memory) const {
  --chunks_in_use;
  const std::lock_guard lock(spare_chunks_mutex);
  spare_chunks.push_back({memory});
}

bool Chunk::AreScarce() {
  static const size_t kPlentiful = PlentifulChunks();
  return chunks_in_use >= kPlentiful;
}

void Chunk::FreeSpares() {
  const std::lock_guard lock(spare_chunks_mutex);
  for (const Spare& spare : std::exchange(spare_chunks, {})) munmap(spare.memory, kBytes);
}

}  // namespace gpuprof
