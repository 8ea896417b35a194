#include "inject/sampler/blocked_threads.h"

#include <charconv>
#include <unordered_map>

#include "collector/base/small_file.h"
#include "inject/sampler/cpu_timers.h"
#include "inject/sampler/thread_sampling.h"
#include "inject/session/session.h"
#include "inject/session/threads.h"
#include "inject/stacks/merged_stack.h"

namespace gpuprof {
namespace {

constexpr uint64_t kScanInterval = 25 * kMillisecond;
constexpr uint64_t kStillFor = 50 * kMillisecond;
// Bounds the cost when hundreds of threads keep dozing off. The rest wait for the next scan.
constexpr int kStacksPerScan = 8;

struct Watch {
  pid_t tid = 0;
  uint64_t cpu = 0;
  uint64_t still_since = 0;  // In SteadyNs.
  uint64_t still_at_ticks = 0;
  bool recorded = false;
};

// Only the writer thread uses the scanner.
struct Scanner {
  std::unordered_map<const ThreadSlot*, Watch> watches;
  uint64_t next_scan = 0;
  Channel* channel = nullptr;
  MergedStack stack;
};

constinit Scanner* scanner = nullptr;

// The line in /proc ends with the stack pointer and the program counter, unless it says "running".
std::optional<arch::FrameRegisters> RegistersOf(pid_t tid) {
  const std::string line =
      ReadSmallFile(("/proc/self/task/" + std::to_string(tid) + "/syscall").c_str());
  const std::vector<std::string_view> words = Split(Trim(line), ' ');
  if (words.size() < 3) return std::nullopt;
  const auto hex = [](std::string_view word) {
    uint64_t value = 0;
    if (word.starts_with("0x"))
      std::from_chars(word.data() + 2, word.data() + word.size(), value, 16);
    return value;
  };
  return arch::FrameRegisters{.pc = hex(words.back()), .sp = hex(words[words.size() - 2])};
}

void Emit(const PendingEvent& event, pid_t tid, uint64_t time) {
  Recorder& recorder = *TheRecorder();
  if (scanner->channel == nullptr)
    scanner->channel = recorder.NewChannelOnWriter(ChannelUse::kSamples);
  if (scanner->channel == nullptr) return CountLoss(format::Loss::kSamplesDropped);
  scanner->channel->SetOwner(tid);
  scanner->channel->Emit(event, time);
}

void RecordBlocked(ThreadSlot& thread, Watch& watch) {
  PendingEvent event(Kind::kBlocked);
  const std::optional<arch::FrameRegisters> registers = RegistersOf(watch.tid);
  ThreadSampling* state = thread_sampling.Find(thread);
  if (!registers || state == nullptr) return;
  {
    // The thread cannot end, and so its stack cannot be unmapped, while we hold this lock.
    const SlotLock lock(*state);
    if (!state->running || thread.tid != watch.tid) return;
    scanner->stack.AttachBlocked(event, thread.handle, *registers, thread.stack);
  }
  // If the thread woke meanwhile, what we read may be a mixture of two stacks.
  if (ThreadCpuNs(watch.tid) != watch.cpu) return;
  event.SetName("[blocked]");
  event.attributes.AddNumber(LabelTag::kApi, format::Api::kBlocked);
  event.Set(Field::kDuration, SteadyNs() - watch.still_since);
  Emit(event, watch.tid, watch.still_at_ticks = Ticks());
  watch.recorded = true;
}

void Scan() {
  // Between captures the scan goes on, but only to see the ends of the waits that were recorded.
  const bool capturing = gate.state == Gate::kOpen;
  if (!IsEnabled(Source::kCpu) || !(capturing || (BetweenCaptures() && scanner != nullptr))) return;
  if (scanner == nullptr) scanner = new Scanner;
  const uint64_t now = SteadyNs();
  if (now < scanner->next_scan) return TheRecorder()->ScheduleBackgroundWork(scanner->next_scan);
  TheRecorder()->ScheduleBackgroundWork(scanner->next_scan = now + kScanInterval);

  int stacks_left = kStacksPerScan;
  for (ThreadSlot* thread = FirstThread(); thread != nullptr; thread = thread->next) {
    Watch& watch = scanner->watches[thread];
    const pid_t tid = thread->tid;
    const uint64_t cpu = tid != 0 ? ThreadCpuNs(tid) : 0;
    if (tid != watch.tid || cpu != watch.cpu) {
      if (watch.recorded) Emit(PendingEvent(Kind::kUnblocked), watch.tid, watch.still_at_ticks);
      watch = {.tid = tid, .cpu = cpu, .still_since = SteadyNs()};
    } else if (watch.recorded) {
      watch.still_at_ticks = Ticks();
    } else if (capturing && tid != 0 && now - watch.still_since >= kStillFor - kMillisecond &&
               stacks_left-- > 0) {
      RecordBlocked(*thread, watch);
    }
  }
}

}  // namespace

constinit const SourceHooks kBlockedThreadHooks{

    .reset_in_child = [] { scanner = nullptr; }, .background_work = Scan};

}  // namespace gpuprof
