// What samples and timed waits share for one thread: a channel, room for a stack, and the count of
// its time off the CPU.
//
// Wall time minus the thread's CPU time grows only while it has no CPU. A *reading* takes what that
// difference has gained since the previous one, and attaches it to an event. So a thread's events
// tell all of its time, however seldom its clock is read.
//
// Unless they say otherwise, methods are for the thread itself, with all signals blocked. They are
// async-signal-safe.
#pragma once

#include <atomic>
#include <optional>

#include "inject/session/per_thread.h"
#include "inject/session/source_hooks.h"
#include "inject/stacks/merged_stack.h"

namespace gpuprof {

extern const SourceHooks kAccountHooks;

class ThreadAccount {
 public:
  struct Clocks {
    uint64_t wall, cpu;

    static Clocks Read() { return {MonotonicNs(), KernelClockNs(CLOCK_THREAD_CPUTIME_ID)}; }
    uint64_t Lag() const { return wall - cpu; }
  };

  // The blocking call that the thread is in, which other threads read.
  struct OpenCall {
    std::atomic<uint64_t> began{0};  // 0 outside such calls.
    std::atomic<const char*> name{nullptr};
    std::atomic<format::State> state{};
    std::atomic<uint64_t> earlier_time{0};  // Of all that have returned.
  };

  void Begin(const ThreadSlot& thread);
  void ResetInChild();

  // The thread's channel for samples and waits, which is told of its start and its name first.
  // Returns null, with the loss counted, if memory is out.
  Channel* ChannelAt(uint64_t now);
  // As ChannelAt, and a change of name is not left for later.
  Channel* LastChannel() {
    named_at_ = 0;
    return ChannelAt(MonotonicNs());
  }
  MergedStack* Stack();  // Null if memory is out.

  // What the CPU clock shows, if the thread has kept its CPU since the last reading.
  uint64_t CpuAtMost(uint64_t wall) const { return wall - lag_; }
  // Returns how often the thread has given up its CPU in all, if that can be read.
  std::optional<uint64_t> AttachReading(PendingEvent& event, Clocks now);
  // As of the last reading, with the times that it was preempted.
  uint64_t Switches() const { return switches_ + preemptions_; }
  // The next two are for any thread, which cannot count this one's switches.
  void AttachReadingFromOutside(PendingEvent& event, pid_t tid);
  void SkipToNow(pid_t tid) { lag_ = Clocks{MonotonicNs(), ThreadCpuNs(tid)}.Lag(); }
  // For any thread: says that this one started, unless that has been said.
  void EmitStart(Channel& channel);

  OpenCall call;
  std::atomic<uint64_t> sampled_at{0};             // In MonotonicNs.
  std::atomic<Channel*> spooled_channel{nullptr};  // The writer provides it.

 private:
  uint64_t TakeOffCpu(Clocks now);

  Channel* memory_channel_ = nullptr;
  MergedStack* stack_ = nullptr;
  const ThreadSlot* thread_ = nullptr;
  uint64_t began_ = 0, named_at_ = 0;
  std::atomic<bool> start_is_recorded_{false};
  ThreadName name_;               // As last recorded.
  std::atomic<uint64_t> lag_{0};  // These three are as of the last reading.
  uint64_t switches_ = 0, preemptions_ = 0;
};

// A slot has none if memory was out when its thread began.
inline constinit PerThread<ThreadAccount> thread_accounts;
// The calling thread's. Null in our own threads, and in one that has ended.
inline GPROF_THREAD_LOCAL ThreadAccount* this_account = nullptr;

// False if the main thread is the calling one, or is in no hook and has only just been sampled. It
// makes no system call.
bool MainThreadMayBeBlocked();

}  // namespace gpuprof
