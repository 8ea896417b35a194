#include "inject/sampler/blocked_threads.h"

#include <sys/wait.h>

#include <charconv>
#include <unordered_map>

#include "collector/base/small_file.h"
#include "inject/sampler/thread_sampling.h"
#include "inject/session/capture.h"
#include "inject/session/session.h"
#include "inject/session/threads.h"
#include "inject/stacks/merged_stack.h"

namespace gpuprof {
namespace {

constexpr uint64_t kScanInterval = 25 * kMillisecond;
constexpr uint64_t kStillFor = 50 * kMillisecond;
// Bounds the cost when hundreds of threads keep dozing off. The rest wait for the next scan.
constexpr size_t kStacksPerScan = 8;

// A dormant process with a thread that has been stuck for this long gets a tentative trace, so that
// a deadlock at start-up can be seen. So does one whose waits would soon fill their ring.
constexpr uint64_t kHangAfter = 500 * kMillisecond;
constexpr int kMostDormantWaits = 500;

struct Watch {
  pid_t tid = 0;
  uint64_t cpu = 0;
  uint64_t still_since = 0;  // In SteadyNs.
  uint64_t still_at_ticks = 0;
  bool recorded = false;
  bool may_hang = false, awaits_lock = false;
};

struct Scanner {
  std::unordered_map<const ThreadSlot*, Watch> watches;
  uint64_t next_scan = 0;
  Channel* channel = nullptr;
  bool is_dormant = true;
  int dormant_waits = 0;
  std::vector<ThreadSlot*> newly_blocked;
  OwnThread reader;
  MergedStack stack;
};

// The supervisor scans until there is a writer, which then takes over. Each holds this lock.
constinit std::atomic<bool> scanning{false};
constinit Scanner* scanner = nullptr;

struct BlockingCall {
  uint64_t number, first_argument;
  arch::FrameRegisters registers;

  // Utilities sleep, and wait for their input, as a matter of course.
  bool MayHang() const {
    return number != SYS_nanosleep && number != SYS_clock_nanosleep &&
           !(number == SYS_read && first_argument == STDIN_FILENO);
  }
};

// The line in /proc has the call's number and arguments, the stack pointer and the program counter,
// unless it says "running".
std::optional<BlockingCall> CallOf(pid_t tid) {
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
  return BlockingCall{.number = ParseUnsigned(words[0]).value_or(UINT64_MAX),
                      .first_argument = hex(words[1]),
                      .registers = {.pc = hex(words.back()), .sp = hex(words[words.size() - 2])}};
}

void Emit(const PendingEvent& event, pid_t tid, uint64_t time) {
  Recorder& recorder = *TheRecorder();
  if (scanner->channel == nullptr) {
    scanner->channel = scanner->is_dormant ? recorder.NewMemoryChannel(ChannelUse::kSamples)
                                           : recorder.NewChannelOnWriter(ChannelUse::kSamples);
  }
  if (scanner->channel == nullptr) return CountLoss(format::Loss::kSamplesDropped);
  scanner->channel->SetOwner(tid);
  scanner->channel->Emit(event, time);
}

void RecordBlocked(ThreadSlot& thread, Watch& watch) {
  PendingEvent event(Kind::kBlocked);
  const std::optional<BlockingCall> call = CallOf(watch.tid);
  ThreadSampling* state = thread_sampling.Find(thread);
  if (!call || state == nullptr) return;
  {
    // The thread cannot end, and so its stack cannot be unmapped, while we hold this lock.
    const SlotLock lock(*state);
    if (!state->running || thread.tid != watch.tid) return;
    scanner->stack.AttachBlocked(event, thread.handle, call->registers, thread.stack);
  }
  // If the thread woke meanwhile, what we read may be a mixture of two stacks.
  if (ThreadCpuNs(watch.tid) != watch.cpu) return;
  event.SetName("[blocked]");
  event.attributes.AddNumber(LabelTag::kApi, format::Api::kBlocked);
  event.Set(Field::kDuration, SteadyNs() - watch.still_since);
  Emit(event, watch.tid, watch.still_at_ticks = Ticks());
  watch.recorded = true;
  watch.may_hang = call->MayHang();
  watch.awaits_lock = call->number == SYS_futex;
}

// Records the ends of waits, and lists the threads whose waits are to be recorded.
void CheckCpuClocks(uint64_t now) {
  const bool capturing = gate.state == Gate::kOpen;
  scanner->newly_blocked.clear();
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
               scanner->newly_blocked.size() < kStacksPerScan) {
      scanner->newly_blocked.push_back(thread);
    }
  }
}

void RecordNewlyBlocked() {
  for (ThreadSlot* thread : scanner->newly_blocked)
    RecordBlocked(*thread, scanner->watches[thread]);
}

// Returns the time of the next scan.
uint64_t ScanOnWriter(uint64_t now) {
  if (scanner == nullptr) scanner = new Scanner;
  if (std::exchange(scanner->is_dormant, false) && scanner->channel != nullptr) {
    // A wait's begin must reach the trace before its end, which will be in another channel.
    scanner->channel = nullptr;
    TheRecorder()->Flush(0);
    return scanner->next_scan = now + kMillisecond;
  }
  if (now < scanner->next_scan) return scanner->next_scan;
  CheckCpuClocks(now);
  RecordNewlyBlocked();
  return scanner->next_scan = now + kScanInterval;
}

// A shell or a wrapper has one thread, and spends its life waiting for its children.
bool IsWrapper() {
  siginfo_t child;
  return LiveThreadCount() <= 1 &&
         Syscall(SYS_waitid, P_ALL, 0, &child, WEXITED | WNOHANG | WNOWAIT | __WALL, nullptr) == 0;
}

// The supervisor shares the program's descriptors, so another thread reads /proc for it.
void RecordOnReaderThread() {
  const auto read = [](void*) {
    UsePrivateDescriptors();
    try {
      RecordNewlyBlocked();
    } catch (const std::bad_alloc&) {
      CountLoss(format::Loss::kSamplesDropped);
    }
  };
  if (scanner->reader.Start("gprof-waits", read, nullptr) == 0) scanner->reader.Join(kNever);
}

uint64_t ScanOnSupervisor(uint64_t now) {
  if (scanner == nullptr) scanner = new Scanner;
  if (!scanner->is_dormant) return kNever;
  if (now < scanner->next_scan) return scanner->next_scan;
  CheckCpuClocks(now);
  if (!scanner->newly_blocked.empty()) RecordOnReaderThread();
  for (const ThreadSlot* thread : scanner->newly_blocked) {
    scanner->dormant_waits += scanner->watches[thread].recorded ? 1 : 0;
  }
  uint64_t shortest_wait = kNever;
  bool hangs = false;
  for (const auto& [thread, watch] : scanner->watches) {
    if (watch.tid == 0) continue;
    const uint64_t wait = now - std::min(watch.still_since, now);
    shortest_wait = std::min(shortest_wait, wait);
    hangs = hangs || (watch.may_hang && wait >= kHangAfter && (watch.awaits_lock || !IsWrapper()));
  }
  if (hangs || scanner->dormant_waits >= kMostDormantWaits) {
    TheRecorder()->ActivateTentatively();
  }
  // An idle process is looked at less often, which still times each wait to a twentieth.
  return scanner->next_scan = now + std::max(kScanInterval, shortest_wait / 20);
}

template <typename Scan>
uint64_t ScanIfFree(Scan scan) {
  // Between captures the scan goes on, but only to see the ends of the waits that were recorded.
  const bool wanted = gate.state == Gate::kOpen || (BetweenCaptures() && captures_opened != 0);
  if (!IsEnabled(Source::kCpu) || !wanted) return kNever;
  const uint64_t now = SteadyNs();
  if (scanning.exchange(true)) return now + kMillisecond;
  uint64_t next = now + kScanInterval;
  try {
    next = scan(now);
  } catch (const std::bad_alloc&) {
    CountLoss(format::Loss::kSamplesDropped);
  }
  scanning = false;
  return next;
}

// Most processes end before the first scan, and so pay nothing for it.
constinit std::atomic<uint64_t> first_scan{0};

void DoDormantWork(uint64_t& due) {
  const uint64_t first = first_scan;
  due = std::min(due, SteadyNs() < first ? first : ScanIfFree(ScanOnSupervisor));
}

void ResetInChild() {
  scanning = false;
  scanner = nullptr;
}

}  // namespace

constinit const SourceHooks kBlockedThreadHooks{
    .open = [] { first_scan = SteadyNs() + 10 * kMillisecond; },
    .reset_in_child = ResetInChild,
    .background_work = [] { TheRecorder()->ScheduleBackgroundWork(ScanIfFree(ScanOnWriter)); },
    .dormant_work = DoDormantWork};

}  // namespace gpuprof
