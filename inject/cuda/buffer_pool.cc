#include "inject/cuda/buffer_pool.h"

#include <span>
#include <utility>

#include "collector/base/process_tables.h"

namespace gpuprof::cuda {

uint8_t* BufferPool::Take() {
  const std::lock_guard guard(lock_);
  ++counts_.requests;
  if (memory_ == nullptr) memory_ = static_cast<uint8_t*>(MapMemory(kBuffers * kBufferBytes));
  if (memory_ == nullptr || (free_count_ == 0 && touched_ == kBuffers)) return nullptr;
  uint8_t* buffer = free_count_ > 0 ? free_[--free_count_] : memory_ + kBufferBytes * touched_++;
  loans_[(buffer - memory_) / kBufferBytes] = Loan::kLent;
  ++counts_.held;
  return buffer;
}

uint8_t* BufferPool::TakeSpare() {
  auto* buffer = static_cast<uint8_t*>(MapMemory(kBufferBytes));
  const std::lock_guard guard(lock_);
  try {
    if (buffer != nullptr) spares_.insert(buffer);
  } catch (const std::bad_alloc&) {
    return buffer;  // The buffer will pass for another client's, and stay mapped.
  }
  return buffer;
}

bool BufferPool::Queue(uint8_t* buffer, size_t size) {
  const std::lock_guard guard(lock_);
  const size_t index =
      (reinterpret_cast<uintptr_t>(buffer) - reinterpret_cast<uintptr_t>(memory_)) / kBufferBytes;
  const Loan loan = index < touched_ ? std::exchange(loans_[index], Loan::kNone) : Loan::kNone;
  if (loan == Loan::kNone) {
    if (size > 0) CountLoss(format::Loss::kGpuBuffersUnread);
    if (spares_.erase(buffer) != 0) Syscall(SYS_munmap, buffer, kBufferBytes);
    return false;
  }
  --counts_.held;
  if (loan != Loan::kLent) --counts_.awaited;
  waiting_[counts_.queued++ % kBuffers] = {buffer, size, loan == Loan::kForced};
  return true;
}

std::optional<BufferPool::Filled> BufferPool::NextFilled() {
  const std::lock_guard guard(lock_);
  if (counts_.queued == dequeued_) return std::nullopt;
  return waiting_[dequeued_++ % kBuffers];
}

void BufferPool::Recycle(uint8_t* buffer) {
  const std::lock_guard guard(lock_);
  free_[free_count_++] = buffer;
  ++counts_.recycled;
}

void BufferPool::Await(bool forced) {
  const std::lock_guard guard(lock_);
  for (Loan& loan : std::span(loans_, touched_)) {
    if (loan != Loan::kNone) loan = forced ? Loan::kForced : Loan::kAwaited;
  }
  counts_.awaited = counts_.held;
}

BufferPool::Counts BufferPool::Count() const {
  const std::lock_guard guard(lock_);
  return counts_;
}

}  // namespace gpuprof::cuda
