#include "inject/cuda/buffer_pool.h"

#include "collector/ledger.h"

namespace gpuprof::cuda {

uint8_t* BufferPool::Take() {
  const std::lock_guard guard(lock_);
  if (memory_ == nullptr) memory_ = static_cast<uint8_t*>(MapMemory(kBuffers * kBufferBytes));
  if (memory_ == nullptr || (free_count_ == 0 && touched_ == kBuffers)) return nullptr;
  ++held_;
  return free_count_ > 0 ? free_[--free_count_] : memory_ + kBufferBytes * touched_++;
}

bool BufferPool::Queue(Filled filled) {
  const std::lock_guard guard(lock_);
  const uintptr_t offset =
      reinterpret_cast<uintptr_t>(filled.buffer) - reinterpret_cast<uintptr_t>(memory_);
  if (offset >= touched_ * kBufferBytes) {
    if (filled.size > 0) CountLoss(format::Loss::kGpuBuffersUnread);
    return false;
  }
  --held_;
  waiting_[queued_++ % kBuffers] = filled;
  return true;
}

std::optional<BufferPool::Filled> BufferPool::NextFilled() {
  const std::lock_guard guard(lock_);
  if (queued_ == dequeued_) return std::nullopt;
  return waiting_[dequeued_++ % kBuffers];
}

void BufferPool::Recycle(uint8_t* buffer) {
  const std::lock_guard guard(lock_);
  free_[free_count_++] = buffer;
}

size_t BufferPool::Waiting() const {
  const std::lock_guard guard(lock_);
  return queued_ - dequeued_;
}

size_t BufferPool::HeldByCupti() const {
  const std::lock_guard guard(lock_);
  return held_;
}

}  // namespace gpuprof::cuda
