#include "inject/accounting/thread_account.h"

#include <sys/resource.h>

#include "inject/session/definitions.h"
#include "inject/session/session.h"

namespace gpuprof {
namespace {

using format::ThreadField;

// Reading a thread's name takes a system call.
constexpr uint64_t kNameInterval = 100 * kMillisecond;

constinit std::atomic<const ThreadAccount*> main_account{nullptr};

void BeginAccount(ThreadSlot& thread) {
  this_account = thread_accounts.FindOrCreate(thread);
  if (thread.tid == gate.pid) main_account = this_account;
  if (this_account != nullptr) this_account->Begin(thread);
}

// What came before a capture is not counted in it.
void SkipAccountsToNow() {
  thread_accounts.ForEach([](ThreadSlot& thread, ThreadAccount& account) {
    if (const pid_t tid = thread.tid) account.SkipToNow(tid);
  });
}

void ResetAccountsInChild() {
  thread_accounts.ForEach([](ThreadSlot&, ThreadAccount& account) { account.ResetInChild(); });
  main_account = this_account;
  if (this_account != nullptr) this_account->Begin(*this_thread.slot);
}

void EndAccount(ThreadSlot& /*thread*/) {
  if (main_account == this_account) main_account = nullptr;
  this_account = nullptr;
}

}  // namespace

bool MainThreadMayBeBlocked() {
  constexpr uint64_t kJustNow = 2 * kMillisecond;
  const ThreadAccount* main = main_account;
  if (main == nullptr) return true;
  return main != this_account &&
         (main->call.began != 0 || MonotonicNs() > main->sampled_at + kJustNow);
}

void ThreadAccount::Begin(const ThreadSlot& thread) {
  const Clocks now = Clocks::Read();
  thread_ = &thread;
  began_ = now.wall;
  lag_ = now.Lag();
  named_at_ = switches_ = preemptions_ = 0;
  name_ = {};
  call.began = 0;
  start_is_recorded_ = false;
}

// Channels stay with the parent.
void ThreadAccount::ResetInChild() { spooled_channel = memory_channel_ = nullptr; }

Channel* ThreadAccount::ChannelAt(uint64_t now) {
  Channel* channel = spooled_channel;
  if (channel == nullptr && memory_channel_ == nullptr) {
    memory_channel_ = TheRecorder()->NewMemoryChannel(ChannelUse::kSamples);
  }
  if (channel == nullptr) channel = memory_channel_;
  if (channel == nullptr) {
    CountLoss(format::Loss::kSamplesDropped);
    return nullptr;
  }
  channel->SetOwner(thread_->tid);
  if (named_at_ == 0 || now - named_at_ >= kNameInterval) {
    named_at_ = now;
    EmitStart(*channel);
    const ThreadName name = ThreadName::Current();
    if (std::exchange(name_, name) != name) name.EmitTo(*channel, *thread_);
  }
  return channel;
}

void ThreadAccount::EmitStart(Channel& channel) {
  if (start_is_recorded_.exchange(true)) return;
  PendingEvent event(Kind::kThreadStart);
  DefineByKey(event, 0, thread_->scope);
  if (thread_->creator != 0) event.Set(ThreadField::kWaker, thread_->creator);
  event.Set(Field::kDuration, MonotonicNs() - began_);
  channel.Emit(event, Ticks());
}

MergedStack* ThreadAccount::Stack() {
  if (stack_ == nullptr) stack_ = MergedStack::Create();
  return stack_;
}

// The clocks are not read at one instant, so the lag can seem to shrink.
uint64_t ThreadAccount::TakeOffCpu(Clocks now) {
  const auto gained = static_cast<int64_t>(now.Lag() - lag_);
  if (gained <= 0) return 0;
  lag_ = now.Lag();
  return gained;
}

std::optional<uint64_t> ThreadAccount::AttachReading(PendingEvent& event, Clocks now) {
  event.Set(ThreadField::kOffCpu, TakeOffCpu(now));
  rusage usage;
  if (Syscall(SYS_getrusage, RUSAGE_THREAD, &usage) != 0) return std::nullopt;
  event.Set(ThreadField::kSwitches, usage.ru_nvcsw - std::exchange(switches_, usage.ru_nvcsw));
  event.Set(ThreadField::kPreemptions,
            usage.ru_nivcsw - std::exchange(preemptions_, usage.ru_nivcsw));
  return switches_;
}

void ThreadAccount::AttachReadingFromOutside(PendingEvent& event, pid_t tid) {
  const Clocks now{MonotonicNs(), ThreadCpuNs(tid)};
  if (now.cpu != 0) event.Set(ThreadField::kOffCpu, TakeOffCpu(now));
}

constinit const SourceHooks kAccountHooks{.open = SkipAccountsToNow,
                                          .reset_in_child = ResetAccountsInChild,
                                          .thread_begins = BeginAccount,
                                          .thread_ends = EndAccount};

}  // namespace gpuprof
