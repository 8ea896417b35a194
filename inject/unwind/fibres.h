// The function in which a library starts its fibres, where its unwind tables do not say that the
// stack ends there.
#pragma once

#include <atomic>
#include <cstdint>

namespace gpuprof {

class FibreRoot {
 public:
  // Rules are cached, so call it before the function first runs. It must stay loaded.
  void Set(uint64_t start, uint64_t bytes) {
    start_ = start;
    bytes_ = bytes;
  }
  // Async-signal-safe.
  bool Contains(uint64_t address) const {
    const uint64_t bytes = bytes_;
    return address - start_ < bytes;
  }

 private:
  std::atomic<uint64_t> start_{0}, bytes_{0};
};
inline constinit FibreRoot fibre_root;

}  // namespace gpuprof
