// One process image's recording. It starts dormant, with no file and no thread. Once activated, its
// writer thread does all file work, so a stalled disk costs the program's threads bounded waits.
// Methods may be called from any thread, unless they say otherwise. A forked child must leave its
// parent's recorder alone, and make another.
#pragma once

#include <atomic>
#include <memory>

#include "collector/base/own_thread.h"
#include "collector/channel/channel.h"
#include "collector/writer/process_info.h"
#include "collector/writer/writer_options.h"

namespace gpuprof {

class Writer;

class Recorder {
 public:
  // The writer drains the channels at least this often, unless the disk stalls it.
  static constexpr uint64_t kFrameInterval = 240 * kMillisecond;

  struct Callbacks {
    // Runs on the writer thread, when it has been requested or scheduled.
    void (*background_work)() = nullptr;
    // Runs once on the writer thread, before any other thread gets a channel in the spool.
    void (*before_channels)() = nullptr;
    // Notified when the recorder becomes Closed.
    Wakeup* closed = nullptr;
  };

  Recorder(WriterOptions options, ProcessInfo process, Callbacks callbacks);
  ~Recorder();  // For tests, after Suspend. In the library it lasts as long as the process.

  // Starts the writer, which creates the trace and the spool. Does not wait.
  void Activate();
  // As Activate, but the files are removed if the process exits before anything calls Activate.
  void ActivateTentatively();

  // The files of a process that is not wanted are removed when its trace ends. Async-signal-safe.
  void SetWanted(bool wanted) { is_wanted_ = wanted; }

  // Activates, and returns a channel in the spool; failing that, one in memory; failing that, null.
  Channel* NewChannel(ChannelUse use);
  // As NewChannel, when another thread is about to activate. Async-signal-safe.
  Channel* AwaitChannel(ChannelUse use);

  // A channel that does not survive a kill, or null. Async-signal-safe; does not activate.
  Channel* NewMemoryChannel(ChannelUse use);

  // For the callbacks only. Returns null when the spool has no room.
  Channel* NewSpooledChannel(ChannelUse use);
  // For `background_work` only. The channel is in the spool if that has room, or else in memory.
  Channel* NewChannelOnWriter(ChannelUse use);
  // For `background_work` only: has it run again by this time, in SteadyNs.
  void ScheduleBackgroundWork(uint64_t time) {
    background_work_due_ = std::min(background_work_due_, time);
  }

  // Async-signal-safe, like the rest of this group. They wait at most `timeout`.
  void RequestBackgroundWork();
  void Flush(uint64_t timeout);
  void Finish(TraceEnd trace_end, uint64_t timeout);
  // Ends the trace with an exec and removes the spool or, if the exec has failed, goes on without a
  // spool. No event may return to the program while the trace is sealed.
  void SetSealed(bool sealed, uint64_t timeout);
  // Tells readers of the spool what the end of this image, should it come now, would mean.
  void SetExecuting(bool executing);
  bool Active() const { return activated_; }
  bool KeepsTrace() const { return keeps_trace_; }
  bool WantsFrame() const { return link_.frame_wanted; }  // Some ring is half full.
  bool Closed() const { return link_.closed; }

  // Ends the writer thread for a while. Returns false if it is stalled, and so still there.
  bool Suspend(uint64_t deadline);
  void Resume();
  // Ends the writer thread for good, and gives up. What was recorded stays in the spool.
  void Abandon(MessageParts cause);

 private:
  void StartThread();
  void Run();
  void Serve();
  void ProvideChannels();
  void Fail(MessageParts cause);
  void Close();
  ChannelSize NextSize(ChannelUse use);
  Channel* Register(Channel* channel);

  const WriterOptions options_;
  const ProcessInfo process_;
  const Callbacks callbacks_;
  format::ClockMap first_pairs_{};

  WriterLink link_;
  OwnThread thread_;
  std::unique_ptr<Writer> writer_;
  std::atomic<format::SpoolHeader*> spool_{nullptr};
  std::atomic<Channel*> channels_{nullptr};
  std::atomic<unsigned> large_channels_{0};

  // Requests to the writer.
  struct ChannelRequest {
    std::atomic<bool> wanted{false};
    std::atomic<Channel*> ready{nullptr};
  };
  ChannelRequest channel_requests_[3];  // By ChannelUse.
  std::atomic<bool> stalled_{false}, keeps_trace_{false}, is_wanted_{true};
  std::atomic<bool> activated_{false}, background_work_wanted_{false}, suspended_{false};
  std::atomic<uint64_t> flushes_asked_{0}, flushes_done_{0};
  std::atomic<bool> finish_claimed_{false}, finishing_{false}, sealing_{false};
  TraceEnd trace_end_{};
  uint64_t background_work_due_ = kNever;
};

}  // namespace gpuprof
