#include "inject/sampler/unseen_threads.h"

#include "inject/sampler/pseudo_samples.h"
#include "inject/sampler/short_processes.h"
#include "inject/sampler/thread_sampling.h"
#include "inject/session/session.h"
#include "inject/session/threads.h"

namespace gpuprof {
namespace {

// What ended threads had on their clocks, less what any thread had when we first saw it.
constinit std::atomic<uint64_t> correction{0};
constinit int64_t unseen_at_open = 0;

// A thread of another namespace's libc ends without our hook, and its clock goes with it.
uint64_t SeenCpuOf(const ThreadSlot& thread) {
  const pid_t tid = thread.tid;
  const uint64_t clock = tid != 0 ? ThreadCpuNs(tid) : 0;
  const ThreadSampling* state = thread_sampling.Find(thread);
  if (tid == 0 || clock != 0 || state == nullptr) return clock;
  const uint64_t last_sample = state->accounted_until;
  return last_sample != ThreadSampling::kNotCounting ? last_sample : 0;
}

// The clocks are read in an order that can only make this too small.
int64_t UnseenCpu() {
  const uint64_t all = ProcessCpuNs();
  uint64_t seen = OwnThread::CpuNs();
  for (const ThreadSlot* thread = FirstThread(); thread != nullptr; thread = thread->next) {
    seen += SeenCpuOf(*thread);
  }
  return static_cast<int64_t>(all - seen - correction);
}

void Open() {
  if (PseudoSamples::AreWanted()) unseen_at_open = UnseenCpu();
}

void Stop(format::Ending /*reason*/) {
  if (!PseudoSamples::AreWanted() || !TheRecorder()->Active()) return;
  // Every thread leaves a few microseconds, which it spends in the kernel as it ends.
  const int64_t unseen = UnseenCpu() - unseen_at_open;
  if (unseen >= static_cast<int64_t>(kDormantCpu)) {
    PseudoSamples().Add({"[unsampled threads]"}, unseen);
  }
}

}  // namespace

constinit const SourceHooks kUnseenThreadHooks{
    .open = Open,
    .stop = Stop,
    .thread_begins = [](ThreadSlot& thread) { correction -= ThreadCpuNs(thread.tid); },
    .thread_ends = [](ThreadSlot& thread) { correction += ThreadCpuNs(thread.tid); }};

}  // namespace gpuprof
