// A spool is a sparse file, so that a process that is killed leaves only the pages that it used. A
// store to a page with no disk block is a SIGBUS on a full disk. So the kernel makes the first
// store to each page, since it gets an error instead. Everything here is async-signal-safe.
#pragma once

#include <linux/futex.h>
#include <unistd.h>

#include <algorithm>
#include <span>

#include "collector/base/system.h"

namespace gpuprof {

// Returns whether the word's page can now be stored to. The word keeps its value.
inline bool AllocatePage(uint64_t* word) {
  constexpr int kOrWithZero = FUTEX_OP(FUTEX_OP_OR, 0, FUTEX_OP_CMP_EQ, 0);
  return Syscall(SYS_futex, word, FUTEX_WAKE_OP_PRIVATE, 0, 0, word, kOrWithZero) >= 0;
}

// Words of a mapping that one thread fills from the first onwards.
class SparseRegion {
 public:
  SparseRegion() = default;  // For memory that needs no allocation.

  // Allocates the first and last pages, which the region may share with its neighbours.
  bool Start(std::span<uint64_t> words) {
    start_ = words.data();
    ready_ = PageOf(&words.front()) + PageWords();
    last_page_ = PageOf(&words.back());
    return AllocatePage(&words.front()) && AllocatePage(&words.back());
  }

  // How many words may be stored to.
  size_t Ready() const { return ready_ < last_page_ ? ready_ - start_ : SIZE_MAX / 2; }

  // Makes so many words ready, or returns false if the disk is full.
  bool Allocate(size_t words) {
    for (; Ready() < words; ready_ += PageWords()) {
      if (!AllocatePage(ready_)) return false;
    }
    return true;
  }

  // Makes all words ready, by putting anonymous memory in the place of the rest of the file.
  bool MoveRestToMemory() {
    if (ready_ >= last_page_) return true;
    const size_t bytes = sizeof(uint64_t) * (last_page_ - ready_);
    if (Syscall(SYS_mmap, ready_, bytes, PROT_READ | PROT_WRITE,
                MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0) < 0) {
      return false;
    }
    Syscall(SYS_madvise, ready_, bytes, MADV_DONTFORK);
    ready_ = last_page_;
    return true;
  }

 private:
  static size_t PageWords() { return getpagesize() / sizeof(uint64_t); }
  static uint64_t* PageOf(uint64_t* word) {
    return word - reinterpret_cast<uintptr_t>(word) / sizeof(uint64_t) % PageWords();
  }

  uint64_t *start_ = nullptr, *ready_ = nullptr, *last_page_ = nullptr;
};

}  // namespace gpuprof
