#include "inject/sampler/unseen_threads.h"

#include "inject/sampler/pseudo_samples.h"
#include "inject/sampler/short_processes.h"
#include "inject/session/session.h"
#include "inject/session/threads.h"

namespace gpuprof {
namespace {

constinit std::atomic<uint64_t> cpu_of_ended{0};
constinit int64_t unseen_at_open = 0;

// Where only captures count, a process's total says nothing of them.
bool IsWanted() { return IsEnabled(Source::kCpu) && !ThePlan().process.has_captures; }

// The clocks are read in an order that can only make this too small.
int64_t UnseenCpu() {
  const uint64_t all = KernelClockNs(CLOCK_PROCESS_CPUTIME_ID);
  uint64_t seen = OwnThread::CpuNs();
  for (const ThreadSlot* thread = FirstThread(); thread != nullptr; thread = thread->next) {
    if (const pid_t tid = thread->tid) seen += ThreadCpuNs(tid);
  }
  return static_cast<int64_t>(all - seen - cpu_of_ended);
}

void Open() {
  if (IsWanted()) unseen_at_open = UnseenCpu();
}

void Stop(format::Ending /*reason*/) {
  if (!IsWanted() || !TheRecorder()->Active()) return;
  // Every thread leaves a few microseconds, which it spends in the kernel as it ends.
  const int64_t unseen = UnseenCpu() - unseen_at_open;
  if (unseen >= static_cast<int64_t>(kDormantCpu)) {
    PseudoSamples().Add({"[unsampled threads]"}, unseen);
  }
}

}  // namespace

constinit const SourceHooks kUnseenThreadHooks{
    .open = Open, .stop = Stop, .thread_ends = [](ThreadSlot& thread) {
      cpu_of_ended += ThreadCpuNs(thread.tid);
    }};

}  // namespace gpuprof
