#include "inject/python/memory.h"

#include <sys/uio.h>

#include <algorithm>

namespace gpuprof::python {

bool Memory::Fill(std::span<char> buffer, uint64_t address) const {
  if (file_ != kNoFile) {
    return Syscall(SYS_pread64, file_, buffer.data(), buffer.size(), address) == std::ssize(buffer);
  }
  const iovec to{buffer.data(), buffer.size()}, from{reinterpret_cast<void*>(address), to.iov_len};
  return Syscall(SYS_process_vm_readv, thread_, &to, 1, &from, 1, 0) == std::ssize(buffer);
}

const char* Memory::Copy(uint64_t address, size_t size) {
  constexpr size_t kPage = arch::kSmallestPage;
  const size_t paged_bytes = file_ != kNoFile ? pages_.size() * kPage : 0;
  if (paged_bytes > room_.size()) return nullptr;
  if (paged_bytes == 0 || size > kPage - address % kPage) {
    const std::span<char> rest = room_.subspan(paged_bytes);
    return size <= rest.size() && Fill(rest.first(size), address) ? rest.data() : nullptr;
  }
  const uint64_t page = address / kPage;
  size_t index = std::ranges::find(pages_, page) - pages_.begin();
  if (index == pages_.size()) {
    index = pages_read_++ % pages_.size();
    pages_[index] = Fill(room_.subspan(index * kPage, kPage), page * kPage) ? page : 0;
  }
  return pages_[index] == page ? &room_[index * kPage + address % kPage] : nullptr;
}

}  // namespace gpuprof::python
