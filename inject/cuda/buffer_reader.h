// The thread that reads the buffers which CUPTI has returned. It makes none of the calls that have
// been known to hang, so what CUPTI delivers by itself is kept whatever becomes of the flusher.
#pragma once

#include <atomic>

#include "collector/base/own_thread.h"
#include "inject/cuda/buffer_pool.h"
#include "inject/cuda/gpu_records.h"

namespace gpuprof::cuda {

class BufferReader {
 public:
  BufferReader(BufferPool& pool, GpuRecords& records) : pool_(pool), records_(records) {}

  int Start();  // Returns 0 or an errno value.

  void NoteFilledBuffer();
  // Returns once the buffers that are queued now have been read, or never will be.
  void CatchUp();

  // From now on buffers are counted as lost, since CUPTI may have freed the names that they point
  // to.
  void Abandon() { abandoned_ = true; }
  bool Abandoned() const { return abandoned_; }

  // The thread reads what is queued, and ends. AwaitEnd returns after its last call to CUPTI, or at
  // the deadline.
  void AskToEnd();
  void AwaitEnd(uint64_t deadline = kNever);

 private:
  void Run();
  void ReadFilled();
  void Wake();

  BufferPool& pool_;
  GpuRecords& records_;
  OwnThread thread_;
  Wakeup work_, progress_;
  std::atomic<uint32_t> unread_{0};
  std::atomic<bool> is_wanted_{false}, abandoned_{false}, ending_{false}, ended_{false};
};

}  // namespace gpuprof::cuda
