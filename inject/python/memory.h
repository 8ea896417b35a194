// The interpreter's memory, read with as much care as the reader's position needs.
// Async-signal-safe. It remembers what it has read, so it must be short-lived.
#pragma once

#include <span>

#include "inject/python/layout.h"
#include "inject/unwind/memory_probe.h"

namespace gpuprof::python {

class Memory {
 public:
  // Reads in place. If `probed`, an address may be bad, but nothing is unmapped while we read it.
  explicit Memory(bool probed) : way_(probed ? Way::kProbed : Way::kTrusted) {}

  // For memory that another thread may unmap at any moment: the kernel copies it into `room`. It
  // comes from /proc/self/mem, by whole pages, or with kNoFile from process_vm_readv.
  static constexpr int kNoFile = -1;
  Memory(int file, std::span<char> room)
      : way_(Way::kCopied), file_(file), thread_(file == kNoFile ? ThreadId() : 0), room_(room) {}

  bool IsProbed() const { return way_ == Way::kProbed; }

  // Returns null if the bytes cannot be read. A copy lasts until the next call.
  const char* View(uint64_t address, size_t size) {
    if (address < arch::kSmallestPage) return nullptr;
    if (way_ == Way::kCopied) return Copy(address, size);
    const bool is_readable =
        way_ == Way::kTrusted || probe_.IsKnown(address, size) || probe_.IsReadable(address, size);
    return is_readable ? reinterpret_cast<const char*>(address) : nullptr;
  }

  // Returns 0 if the value cannot be read.
  template <typename T = uint64_t>
  T Get(uint64_t address) {
    const char* bytes = View(address, sizeof(T));
    return bytes != nullptr ? Peek<T>(AddressOf(bytes)) : T{};
  }

  // Later reads see nothing older than this call.
  void Refresh() { pages_ = {}; }

 private:
  enum class Way : uint8_t { kTrusted, kProbed, kCopied };

  const char* Copy(uint64_t address, size_t size);
  bool Fill(std::span<char> buffer, uint64_t address) const;

  const Way way_;
  const int file_ = kNoFile;
  const pid_t thread_ = 0;  // The process's own id names no memory once its main thread has ended.
  std::span<char> room_;
  std::array<uint64_t, 8> pages_{};  // Those that are at the start of the room, with a file.
  size_t pages_read_ = 0;
  MemoryProbe probe_;
};

}  // namespace gpuprof::python
