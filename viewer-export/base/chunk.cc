#include "viewer-export/base/chunk.h"

#include <sys/mman.h>
#include <sys/resource.h>

#include <algorithm>
#include <atomic>
#include <mutex>
#include <new>
#include <utility>
#include <vector>

namespace gpuprof {
namespace {

// Login nodes often limit a process's memory, and files will then do.
size_t PlentifulChunks() {
  constexpr rlim_t kShareOfLimit = 16;
  rlim_t bytes = 96 << 20;
  for (const auto resource : {RLIMIT_AS, RLIMIT_DATA}) {
    if (rlimit limit{}; getrlimit(resource, &limit) == 0) {
      bytes = std::min(bytes, limit.rlim_cur / kShareOfLimit);
    }
  }
  return bytes / Chunk::kBytes;
}

std::atomic<size_t> chunks_in_use = 0;
std::mutex spare_chunks_mutex;
std::vector<void*> spare_chunks;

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
  for (size_t at = 0; at < kHugePage; at += Chunk::kBytes) spare_chunks.push_back(page + at);
}

void* TakeChunkMemory() {
  const std::lock_guard lock(spare_chunks_mutex);
  if (spare_chunks.empty()) MakeSpareChunks();
  void* memory = spare_chunks.back();
  spare_chunks.pop_back();
  return memory;
}

}  // namespace

Chunk::Chunk() : memory_(TakeChunkMemory()) { ++chunks_in_use; }

void Chunk::KeepAsSpare::operator()(void* memory) const {
  --chunks_in_use;
  const std::lock_guard lock(spare_chunks_mutex);
  spare_chunks.push_back(memory);
}

bool Chunk::AreScarce() {
  static const size_t kPlentiful = PlentifulChunks();
  return chunks_in_use >= kPlentiful;
}

void Chunk::FreeSpares() {
  const std::lock_guard lock(spare_chunks_mutex);
  for (void* memory : std::exchange(spare_chunks, {})) munmap(memory, kBytes);
}

}  // namespace gpuprof
