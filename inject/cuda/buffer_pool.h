// The buffers that CUPTI fills with GPU records. CUPTI's callbacks, on any thread, only take and
// queue them; the lock is never held across a call to CUPTI.
#pragma once

#include <cstddef>
#include <cstdint>
#include <mutex>
#include <optional>
#include <unordered_set>

namespace gpuprof::cuda {

class BufferPool {
 public:
  // CUPTI withholds a buffer while any record in it is unfinished, which on a busy GPU is nearly
  // always. Small buffers fill up and move on, so little is held back at any time.
  static constexpr size_t kBufferBytes = 64 << 10;
  static constexpr size_t kRecordsPerBuffer = 256;
  static constexpr size_t kBuffers = 4096;

  struct Filled {
    uint8_t* buffer;
    size_t size;
    bool forced;  // A forced flush fetched the buffer, so its records may be incomplete.
  };

  struct Counts {
    uint64_t requests;  // CUPTI's requests for a buffer, whether or not they were met.
    uint64_t queued, recycled;
    size_t held;     // The buffers that CUPTI holds.
    size_t awaited;  // The buffers that it has held since the last Await.
  };

  // Returns null when CUPTI holds every buffer, which is a million records, or when memory is out.
  uint8_t* Take();
  // For a CUPTI that must not be refused: a buffer that is unmapped, unread, when it comes back.
  uint8_t* TakeSpare();

  // Returns false, having counted the loss, if the buffer is a spare or not ours.
  bool Queue(uint8_t* buffer, size_t size);

  std::optional<Filled> NextFilled();
  void Recycle(uint8_t* buffer);

  // Marks the buffers that CUPTI holds now. On a busy GPU it always holds some, but once these are
  // back, so is the record of every earlier launch.
  void Await(bool forced);

  Counts Count() const;

 private:
  enum class Loan : uint8_t { kNone, kLent, kAwaited, kForced };

  mutable std::mutex lock_;
  uint8_t* memory_ = nullptr;
  size_t touched_ = 0;  // Buffers from this one on have never been used.
  Counts counts_{};
  Loan loans_[kBuffers]{};
  uint8_t* free_[kBuffers];
  size_t free_count_ = 0;
  Filled waiting_[kBuffers];
  uint64_t dequeued_ = 0;
  std::unordered_set<uint8_t*> spares_;
};

}  // namespace gpuprof::cuda
