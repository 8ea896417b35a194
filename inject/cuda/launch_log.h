// What the API callbacks tell the reader of GPU records. Lock-free, for any thread.
#pragma once

#include <atomic>
#include <cstdint>
#include <optional>

#include "inject/cuda/capture_log.h"

namespace gpuprof::cuda {

class LaunchLog {
 public:
  // Extends CUPTI's 32-bit correlation id, which wraps, to one that is unique in the process.
  uint64_t Widen(uint32_t id) {
    if (id == 0) return 0;
    const uint64_t reference = reference_.load(std::memory_order_relaxed);
    const int64_t wide = reference + static_cast<int32_t>(id - static_cast<uint32_t>(reference));
    const uint64_t result = reference == 0 || wide < 0 ? id : wide;
    // The reference moves seldom, so that threads do not contend for its cache line.
    if (reference == 0 || result > reference + (1 << 16)) {
      reference_.store(result, std::memory_order_relaxed);
    }
    return result;
  }

  // A recorded call is about to start GPU work.
  void NoteLaunch(uint64_t id, uint64_t ticks) {
    Recent& recent = recent_[id % std::size(recent_)];
    recent.ticks.store(ticks, std::memory_order_relaxed);
    recent.id.store(id, std::memory_order_release);
    last_launch_.store(id, std::memory_order_relaxed);
  }

  // A kernel was launched, so its record is owed.
  void NoteKernel(uint64_t id) { last_kernel_.store(id, std::memory_order_relaxed); }

  std::optional<uint64_t> LaunchTicks(uint64_t id) const {
    const Recent& recent = recent_[id % std::size(recent_)];
    if (id == 0 || recent.id.load(std::memory_order_acquire) != id) return std::nullopt;
    return recent.ticks.load(std::memory_order_relaxed);
  }
  uint64_t LastLaunch() const { return last_launch_; }
  uint64_t LastKernel() const { return last_kernel_; }

  // Null if the process records without a pause.
  CaptureLog* Captures() const { return captures_; }
  void SetCaptures(CaptureLog* captures) { captures_ = captures; }

 private:
  struct Recent {
    std::atomic<uint64_t> id, ticks;
  };

  CaptureLog* captures_ = nullptr;
  alignas(64) std::atomic<uint64_t> reference_;
  alignas(64) std::atomic<uint64_t> last_launch_, last_kernel_;
  Recent recent_[1 << 14];
};

}  // namespace gpuprof::cuda
