#include "inject/waits/os_calls.h"

#include <sys/resource.h>

#include "collector/base/own_stack.h"
#include "inject/accounting/thread_account.h"
#include "inject/session/capture.h"
#include "inject/session/session.h"

namespace gpuprof {
namespace {

using format::ThreadField;
using Clocks = ThreadAccount::Clocks;
constexpr auto kRelaxed = std::memory_order_relaxed;

// A call that returns sooner has not left the CPU and come back, and is left to the samples.
constexpr uint64_t kShortestSleep = 2000;
// The CPU clock is read before a call if the last reading is older than this, which is then the
// most by which the call's own CPU time can be wrong.
constexpr uint64_t kReadingLasts = 200'000;

constinit bool has_osrt = false;
constinit uint64_t threshold_ns = 0;
constinit uint64_t wait_period_ns = 0;  // 0 without the `cpu` source.
constinit std::atomic<uint64_t> opened_at{0};

GPROF_THREAD_LOCAL Clocks latest_reading{};
GPROF_THREAD_LOCAL int64_t switches_at_reading = -1;
GPROF_THREAD_LOCAL uint64_t unrecorded_ns = 0;  // Short calls' time, modulo the period.

// How often the thread has given up its CPU, or -1 if that cannot be read.
[[gnu::noinline]] int64_t VoluntarySwitches() {
  rusage usage;
  return Syscall(SYS_getrusage, RUSAGE_THREAD, &usage) == 0 ? usage.ru_nvcsw : -1;
}

// The program's first events create the trace, which a shell's waits must not.
Channel* ChannelForCall(ThreadAccount& account, bool is_osrt, uint64_t now) {
  Channel* own = wait_period_ns != 0 ? account.ChannelAt(now) : nullptr;
  if (!is_osrt && !this_thread.feeds_others) return own;
  return this_thread.events != nullptr ? this_thread.events
                                       : OpenEventChannel(Activation::kBySupervisor);
}

void StartOsCalls() {
  has_osrt = IsEnabled(Source::kOsrt);
  threshold_ns = ThePlan().settings.osrt_threshold_ns;
  if (IsEnabled(Source::kCpu)) wait_period_ns = kSecond / ThePlan().settings.sample_hz;
}

void StartTiming() {
  if (captures_opened == 0) opened_at = MonotonicNs();
  timing_os_calls = has_osrt || wait_period_ns != 0;
}

void StopTiming() { timing_os_calls = false; }

void ResetOsCallsInChild() {
  StopTiming();
  latest_reading = {};
}

}  // namespace

constinit const SourceHooks kOsCallHooks{
    .start = StartOsCalls,
    .open = StartTiming,
    .pause = StopTiming,
    .stop = [](format::Ending) { StopTiming(); },
    .reset_in_child = ResetOsCallsInChild,
    .thread_ends =
        [](ThreadSlot& thread) {
          NoteSignalBy(thread.tid, reinterpret_cast<const void*>(thread.handle.load()));
        }};

OsCall::OsCall(const char* name, format::State state)
    : name_(name), state_(state), began_(MonotonicNs()) {
  ThreadAccount* account = this_account;
  if (account == nullptr || wait_period_ns == 0) return;
  if (began_ - latest_reading.wall >= kReadingLasts) {
    latest_reading = {began_, KernelClockNs(CLOCK_THREAD_CPUTIME_ID)};
    switches_at_reading = VoluntarySwitches();
  }
  account->call.name.store(name, kRelaxed);
  account->call.state.store(state, kRelaxed);
  account->call.began.store(began_, std::memory_order_release);
}

void OsCall::End(const Awaited& awaited) const {
  ThreadAccount* account = this_account;
  if (account == nullptr) return;
  const uint64_t duration = MonotonicNs() - std::max(began_, opened_at.load(kRelaxed));
  account->call.began.store(0, kRelaxed);
  account->call.earlier_time.store(account->call.earlier_time.load(kRelaxed) + duration, kRelaxed);

  // MPI may yield thousands of times in one of its calls.
  const bool delays_others = this_thread.feeds_others && state_ != format::State::kRunnable;
  const bool is_exact = (has_osrt || delays_others) && duration >= threshold_ns;
  if (is_exact || (wait_period_ns != 0 && duration >= wait_period_ns)) {
    return Record(duration, 0, awaited);
  }
  if (wait_period_ns == 0 || duration < kShortestSleep) return;
  unrecorded_ns += duration;
  if (unrecorded_ns < wait_period_ns) return;
  unrecorded_ns -= wait_period_ns;
  Record(duration, wait_period_ns - duration, awaited);
}

[[gnu::noinline]] void OsCall::Record(uint64_t duration, uint64_t folded,
                                      const Awaited& awaited) const {
  const uint64_t end_ticks = Ticks();
  const Clocks now = Clocks::Read();
  ThreadSlot* thread = this_thread.slot;
  if (thread == nullptr || !OpenOrBetweenCaptures() || !SessionIsOurs()) return;
  const uint64_t off_cpu =
      now.Lag() - std::min(std::exchange(latest_reading, now).Lag(), now.Lag());
  const ErrnoGuard errno_guard;
  const arch::FrameRegisters here = arch::CurrentRegisters();
  OnOwnStack([&] {
    ThreadAccount& account = *this_account;
    const bool is_osrt = has_osrt && duration >= threshold_ns;
    Channel* channel = ChannelForCall(account, is_osrt, now.wall);
    if (channel == nullptr) return;
    PendingEvent event(Kind::kOsCall);
    event.SetName(name_);
    event.attributes.AddNumber(LabelTag::kApi,
                               is_osrt ? format::Api::kOsRuntime : format::Api::kPause);
    // A call that lost its CPU and never slept was waiting only for a core.
    const int64_t switches = VoluntarySwitches();
    const bool never_slept =
        std::exchange(switches_at_reading, switches) == switches && switches >= 0;
    const bool was_preempted = wait_period_ns != 0 && never_slept && 2 * off_cpu >= duration;
    const format::State state = was_preempted ? format::State::kRunnable : state_;
    if (state != format::State::kNone) event.attributes.AddNumber(LabelTag::kState, state);
    event.Set(Field::kDuration, duration);
    awaited.AttachTo(event);
    if (wait_period_ns != 0) {
      account.AttachReading(event, now);
      event.Set(ThreadField::kCpu, duration - std::min(off_cpu, duration));
      if (folded != 0) event.Set(ThreadField::kFolded, folded);
    }
    if (MergedStack* stack = account.Stack()) stack->AttachFrom(event, here, thread->stack);
    channel->Emit(event, end_ticks);
  });
}

}  // namespace gpuprof
