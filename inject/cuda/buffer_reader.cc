#include "inject/cuda/buffer_reader.h"

namespace gpuprof::cuda {

int BufferReader::Start() {
  const auto body = [](void* self) {
    auto& reader = *static_cast<BufferReader*>(self);
    try {
      reader.Run();
    } catch (const std::bad_alloc&) {
      Notice({"GPU tracing stopped early: out of memory"});
    }
    reader.ended_ = true;
    reader.progress_.Notify();
  };
  return thread_.Start("gprof-cuda-read", body, this);
}

void BufferReader::Run() {
  // The thread wakes this often even without buffers, so that a step of the system's clock is
  // dated.
  constexpr uint64_t kClockInterval = 100 * kMillisecond;
  for (bool is_last = false; !is_last;) {
    work_.WaitFor(kClockInterval, [&] { return ending_ || is_wanted_; });
    is_wanted_ = false;
    unread_ = 0;
    is_last = ending_;
    ReadFilled();
    progress_.Notify();
  }
}

void BufferReader::ReadFilled() {
  // Read only the buffers that were delivered before the clocks were compared.
  const BufferPool::Counts counts = pool_.Count();
  if (!abandoned_) records_.ObserveClocks();
  for (uint64_t left = counts.queued - counts.recycled; left > 0; --left) {
    const auto filled = pool_.NextFilled();
    if (!filled) return;
    if (!abandoned_) {
      records_.Read(*filled);
    } else if (filled->size > 0) {
      CountLoss(format::Loss::kGpuBuffersUnread);
    }
    pool_.Recycle(filled->buffer);
  }
}

void BufferReader::NoteFilledBuffer() {
  // A wake-up for each buffer would come a thousand times a second, and slow the program's cores.
  constexpr uint32_t kBatch = 16;
  if (++unread_ == kBatch) Wake();
}

void BufferReader::Wake() {
  if (!is_wanted_.exchange(true)) work_.Notify();
}

void BufferReader::CatchUp() {
  const BufferPool::Counts counts = pool_.Count();
  const uint64_t queued = counts.queued;
  if (counts.recycled < queued) Wake();
  progress_.WaitUntil(kNever, [&] { return ended_ || pool_.Count().recycled >= queued; });
}

void BufferReader::AskToEnd() {
  ending_ = true;
  work_.Notify();
}

void BufferReader::AwaitEnd(uint64_t deadline) {
  progress_.WaitUntil(deadline, [&] { return ended_.load(); });
}

}  // namespace gpuprof::cuda
