#include "viewer-export/base/chunk.h"

#include <sys/mman.h>

#include <atomic>
#include <mutex>
#include <new>
#include <utility>
#include <vector>

namespace gpuprof {
namespace {

constexpr size_t kPlentifulChunks = (64 << 20) / Chunk::kBytes;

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

bool Chunk::AreScarce() { return chunks_in_use >= kPlentifulChunks; }

void Chunk::FreeSpares() {
  const std::lock_guard lock(spare_chunks_mutex);
  for (void* memory : std::exchange(spare_chunks, {})) munmap(memory, kBytes);
}

}  // namespace gpuprof
