// The thread that gets GPU records out of CUPTI. CUPTI's flush and disable calls have been known to
// hang, so only this thread makes them, and nobody waits for it without a timeout.
//
// It goes through four phases:
// 1. Serve: every 100 ms, and on request, ask CUPTI for the buffers whose records are complete.
//    Watch for *silence*, which is launches without records: another client has taken them.
// 2. SaveLastRecords, after Stop: give running work a moment to finish, and then force a flush.
// 3. TurnTracingOff, unless the process is exiting: unsubscribe, disable the records, and flush
//    again, so that no buffer of ours is left with CUPTI.
// 4. Detach, for GPROF_DETACH: offer CUPTI to be finalised (detacher.h).
#pragma once

#include <atomic>

#include "collector/base/own_thread.h"
#include "inject/cuda/api_calls.h"
#include "inject/cuda/buffer_reader.h"

namespace gpuprof::cuda {

class Flusher {
 public:
  enum class Ending : uint8_t {
    kNone,
    kExit,  // CUPTI is left as it is.
    kStop,  // Recording is over, and the program runs on.
    kYield  // Another client is about to use CUPTI.
  };

  Flusher(const Cupti& cupti, const LaunchLog& log, BufferPool& pool, GpuRecords& records,
          ApiCalls& calls, Detacher& detacher)
      : cupti_(cupti),
        log_(log),
        pool_(pool),
        records_(records),
        calls_(calls),
        detacher_(detacher),
        reader_(pool, records) {}

  int Start();  // Returns 0 or an errno value.

  void NoteFilledBuffer() { reader_.NoteFilledBuffer(); }
  // CUPTI must not be called again: it has shut itself down, or is no longer ours.
  void Abandon() { reader_.Abandon(); }
  bool Dead() const { return reader_.Abandoned(); }

  // Gets the finished records into the spool. With `forced` it also gets those that share a buffer
  // with unfinished records, and the unfinished ones are lost. Returns false on a timeout.
  // Async-signal-safe.
  bool Flush(bool forced);

  // Saves the last records. Then, except at an exit, it unsubscribes and turns tracing off; but if
  // the detacher is watching, the callbacks stay on until that is done. Only the first call's
  // `ending` counts. Returns whether CUPTI answered and all GPU work had finished.
  bool Stop(Ending ending);

  // Does nothing the second time. For any thread.
  void Unsubscribe();

 private:
  void Run();
  void Serve();
  void FlushCupti(bool forced);
  void FlushFinished();
  void FlushAll(uint64_t timeout);
  void SaveLastRecords();
  void TurnTracingOff();
  void Detach();
  void CheckForSilence(uint64_t owed);
  bool CountUnrecordedLaunches();

  const Cupti& cupti_;
  const LaunchLog& log_;
  BufferPool& pool_;
  GpuRecords& records_;
  ApiCalls& calls_;
  Detacher& detacher_;
  BufferReader reader_;
  OwnThread thread_;
  Wakeup work_, progress_;
  std::atomic<bool> force_wanted_{false};
  std::atomic<uint64_t> flushes_asked_{0}, flushes_done_{0};
  std::atomic<Ending> ending_{Ending::kNone};
  std::atomic<bool> exiting_{false}, saved_{false}, done_{false}, gave_up_{false};
  std::atomic<bool> subscribed_{true}, work_is_unfinished_{false};
  int silent_flushes_ = 0;
  // Since CUPTI last asked for a buffer there have been at least this many launches.
  uint64_t launches_since_request_ = 0, seen_requests_ = 0, seen_kernel_ = 0, launch_seen_at_ = 0;
};

}  // namespace gpuprof::cuda
