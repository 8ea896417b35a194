// Reads memory that may not be mapped, without faulting and without a descriptor.
#pragma once

#include <cstring>

#include "collector/base/system.h"

namespace gpuprof {

// Async-signal-safe. It remembers readable pages, so it must be short-lived.
class MemoryProbe {
 public:
  // Whether the bytes lie within one page that IsReadable has already found readable.
  bool IsKnown(uint64_t address, size_t size) const {
    const uint64_t page = address / arch::kSmallestPage;
    return page != 0 && readable_[page % std::size(readable_)] == page &&
           size <= arch::kSmallestPage - address % arch::kSmallestPage;
  }

  // Takes a range as readable without asking the kernel, in place of any earlier one.
  void Trust(uint64_t start, uint64_t end) {
    trusted_start_ = start;
    trusted_end_ = end;
  }

  bool IsReadable(uint64_t address, size_t size) {
    if (size == 0 || address + size < address) return false;
    if (trusted_start_ <= address && address + size <= trusted_end_) return true;
    const uint64_t last = (address + size - 1) / arch::kSmallestPage;
    for (uint64_t page = address / arch::kSmallestPage; page <= last; ++page) {
      uint64_t& known = readable_[page % std::size(readable_)];
      if (page == 0 || (known != page && !PageIsReadable(page))) return false;
      known = page;
    }
    return true;
  }

  // A table may lead to any memory, whatever a sanitizer thinks of it.
  template <typename T>
  [[gnu::no_sanitize_address]] bool Read(uint64_t address, T& value) {
    if (!IsReadable(address, sizeof value)) return false;
    __builtin_memcpy(&value, reinterpret_cast<const void*>(address), sizeof value);
    return true;
  }

 private:
  // The kernel reads the mask before it rejects the operation, so an unreadable page gives EFAULT
  // and a readable one EINVAL.
  static bool PageIsReadable(uint64_t page) {
    constexpr int kNoSuchOperation = -1;
    return Syscall(SYS_rt_sigprocmask, kNoSuchOperation, page * arch::kSmallestPage, nullptr,
                   sizeof(SignalMask)) == -EINVAL;
  }

  uint64_t readable_[64] = {};
  uint64_t trusted_start_ = 0, trusted_end_ = 0;
};

}  // namespace gpuprof
