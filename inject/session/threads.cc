#include "inject/session/threads.h"

#include <sys/prctl.h>
#include <sys/resource.h>

#include <climits>
#include <new>

#include "collector/base/own_stack.h"
#include "collector/base/own_thread.h"
#include "inject/session/definitions.h"
#include "inject/session/session.h"
#include "inject/session/source_hooks.h"

extern "C" void* __libc_stack_end;

namespace gpuprof {
namespace {

constinit std::atomic<ThreadSlot*> threads{nullptr};
constinit std::atomic<int> free_slots{0};
constinit std::atomic<bool> tracking{true};
constinit pthread_key_t exit_key = 0;
GPROF_THREAD_LOCAL int exit_rounds = 0;

// Returns bounds that may be too narrow but are never too wide. pthread_getattr_np would allocate.
StackBounds BoundsOfThisStack(size_t stack_bytes) {
  const auto here = reinterpret_cast<uint64_t>(__builtin_frame_address(0));
  if (stack_bytes != 0) {
    // glibc keeps the thread's descriptor at the top of its stack's mapping.
    const uint64_t top = pthread_self();
    if (here > top || top - here >= stack_bytes) return {};
    const size_t above = arch::kTlsIsAboveThread ? StaticTlsBytes() : 0;
    return {top + above - stack_bytes + 2 * arch::kLargestPage, top};
  }
  // No other mapping comes this close to the main stack.
  constexpr uint64_t kReservedBytes = 64 << 20;
  const auto top = reinterpret_cast<uint64_t>(__libc_stack_end);
  return here < top && top - here < kReservedBytes ? StackBounds{top - kReservedBytes, top}
                                                   : StackBounds{};
}

void LeaveThread(void* slot) {
  // Ask to be called again until the last round, since other keys' destructors may emit events.
  if (++exit_rounds < PTHREAD_DESTRUCTOR_ITERATIONS) {
    pthread_setspecific(exit_key, slot);
    return;
  }
  ThreadSlot& thread = *static_cast<ThreadSlot*>(slot);
  // A signal handler may have ended the thread in the middle of a hook.
  if (gate.pid != 0 && thread.events != nullptr) thread.events->EndEmit();
  if (this_thread.has_emitted && RecordingMayGoOn() && EventChannel() != nullptr) {
    ThreadName::Current().EmitTo(*this_thread.events, thread);
    UndefineThread(thread, *this_thread.events);
    Record(PendingEvent(Kind::kThreadEnd));
  }
  this_thread = {.unavailable = true};
  std::atomic_signal_fence(std::memory_order_seq_cst);
  TellSources(&SourceHooks::thread_ends, thread);
  if (thread.tid == gate.pid) NoteMainThreadEnded();
  ReleaseThread(thread);
}

// The libc of a namespace from dlmopen numbers its keys from 0 too, and shares their values with
// ours. So we take the last key whose value needs no allocation, and leave the first ones free.
void CreateExitKey() {
  constexpr pthread_key_t kLastInlineKey = 31;
  pthread_key_t skipped[kLastInlineKey];
  size_t count = 0;
  while (pthread_key_create(&exit_key, LeaveThread) == 0 && exit_key < kLastInlineKey) {
    skipped[count++] = exit_key;
  }
  while (count > 0) pthread_key_delete(skipped[--count]);
}

ThreadSlot* TakeSlot() {
  for (ThreadSlot* thread = threads; thread != nullptr && free_slots > 0; thread = thread->next) {
    if (!thread->in_use && !thread->in_use.exchange(true)) {
      --free_slots;
      return thread;
    }
  }
  void* memory = MapMemory(sizeof(ThreadSlot));
  if (memory == nullptr) return nullptr;
  auto* thread = new (memory) ThreadSlot;
  thread->next = threads;
  while (!threads.compare_exchange_weak(thread->next, thread)) {
  }
  return thread;
}

void ConnectChannel(ThreadSlot& thread, Recorder& recorder, Activation activation) {
  if (activation == Activation::kHere) {
    recorder.Activate();
  } else {
    AskSupervisorToActivate();
  }
  if (thread.events == nullptr) thread.events = recorder.AwaitChannel(ChannelUse::kEvents);
  if (thread.events == nullptr) return;
  thread.events->SetOwner(thread.tid);
  if (!std::exchange(this_thread.has_emitted, true))
    ThreadName::Current().EmitTo(*thread.events, thread);
  TellSources(&SourceHooks::thread_emits, thread);
  this_thread.events = thread.events;
}

}  // namespace

ThreadSlot* ReserveThread() { return tracking ? TakeSlot() : nullptr; }

void ReleaseThread(ThreadSlot& thread) {
  thread.tid = 0;
  thread.stack_bytes = 0;
  thread.creator = 0;
  thread.in_use = false;
  ++free_slots;
}

void EnterThread(ThreadSlot& thread) {
  static constinit pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, CreateExitKey);
  pthread_setspecific(exit_key, &thread);
  thread.stack = BoundsOfThisStack(thread.stack_bytes);
  thread.handle = pthread_self();
  thread.scope = NewScope();
  thread.tid = ThreadId();
  this_thread.slot = &thread;
  TellSources(&SourceHooks::thread_begins, thread);
}

void AdoptThisThread() {
  if (this_thread.slot != nullptr) return;
  if (ThreadSlot* thread = TakeSlot()) EnterThread(*thread);
}

ThreadSlot* FirstThread() { return threads; }

int LiveThreadCount() {
  int count = 0;
  for (const ThreadSlot* thread = threads; thread != nullptr; thread = thread->next) {
    count += thread->in_use ? 1 : 0;
  }
  return count;
}

void StopTrackingThreads() { tracking = false; }

void ForgetOtherThreads() {
  free_slots = 0;
  for (ThreadSlot* thread = threads; thread != nullptr; thread = thread->next) {
    thread->events = nullptr;
    if (thread != this_thread.slot) ReleaseThread(*thread);
  }
  this_thread.events = nullptr;
  this_thread.has_emitted = false;
  if (this_thread.slot == nullptr) return;
  this_thread.slot->creator = this_thread.slot->tid.exchange(ThreadId());
}

ThreadName ThreadName::Current() {
  ThreadName name;
  Syscall(SYS_prctl, PR_GET_NAME, name.text);
  return name;
}

void ThreadName::EmitTo(Channel& channel, const ThreadSlot& thread) const {
  PendingEvent event(Kind::kThreadName);
  event.SetName(text);
  DefineByKey(event, 0, thread.scope);
  channel.Emit(event, Ticks());
}

void UndefineThread(const ThreadSlot& thread, Channel& channel) {
  PendingEvent event(Kind::kUndefine);
  event.Set(DefinitionField::kScope, thread.scope);
  channel.Emit(event, Ticks());
}

Channel* OpenEventChannel(Activation activation) {
  Recorder* recorder = TheRecorder();
  if (recorder == nullptr || recorder->Closed()) return nullptr;
  if (!this_thread.unavailable) {
    const ErrnoGuard errno_guard;
    this_thread.unavailable = true;
    AdoptThisThread();
    this_thread.unavailable = false;
    // Signals wait meanwhile, so one may have come just before, and opened the channel.
    OnOwnStack([&] {
      if (this_thread.slot == nullptr || this_thread.events != nullptr) return;
      this_thread.unavailable = true;
      ConnectChannel(*this_thread.slot, *recorder, activation);
      this_thread.unavailable = false;
    });
  }
  if (this_thread.events == nullptr) CountLoss(format::Loss::kEventsDropped);
  return this_thread.events;
}

void RecordName(PendingEvent& event, uint64_t key, uint64_t scope) {
  DefineByKey(event, key, scope);
  const Recorder* recorder = TheRecorder();
  if (recorder != nullptr && !recorder->Closed() && SteadyNs() < ThePlan().window.end)
    Record(event);
}

}  // namespace gpuprof
