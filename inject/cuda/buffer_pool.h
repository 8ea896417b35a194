// The buffers that CUPTI fills with GPU records. CUPTI's callbacks, on any thread, only take and
// queue them; the lock is never held across a call to CUPTI.
#pragma once

#include <cstddef>
#include <cstdint>
#include <mutex>
#include <optional>

namespace gpuprof::cuda {

class BufferPool {
 public:
  // CUPTI withholds a buffer while any record in it is unfinished, which on a busy GPU is nearly
  // always. Small buffers fill up and move on, so little is held back at any time.
  static constexpr size_t kBufferBytes = 64 << 10;
  static constexpr size_t kRecordsPerBuffer = 256;

  struct Filled {
    uint8_t* buffer;
    size_t size;
  };

  // Null when CUPTI holds a million records, or memory is out.
  uint8_t* Take();

  // Returns false, having counted the loss, if the buffer is not ours.
  bool Queue(Filled filled);

  std::optional<Filled> NextFilled();
  void Recycle(uint8_t* buffer);

  size_t Waiting() const;
  size_t HeldByCupti() const;

 private:
  static constexpr size_t kBuffers = 4096;

  mutable std::mutex lock_;
  uint8_t* memory_ = nullptr;
  size_t touched_ = 0;  // Buffers from this one on have never been used.
  size_t held_ = 0;
  uint8_t* free_[kBuffers];
  size_t free_count_ = 0;
  Filled waiting_[kBuffers];
  size_t queued_ = 0, dequeued_ = 0;
};

}  // namespace gpuprof::cuda
