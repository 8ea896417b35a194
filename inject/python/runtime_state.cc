// The interpreter says that a collection is under way, but not on which thread. That is the holder
// of the GIL, unless the collector has let go of it in a finaliser. Each release signals the GIL's
// condition, so we stand in front of that call, and note who was first to make it in a collection.
#include "inject/python/runtime_state.h"

#include <pthread.h>

#include "inject/python/interpreter.h"
#include "inject/python/own_state.h"
#include "inject/python/redirect.h"
#include "inject/session/threads.h"

namespace gpuprof::python {
namespace {

// CPython's _gil_runtime_state. The free-threaded one has a word more in front.
struct Gil {
  uint64_t interval;
  std::atomic<uint64_t> last_holder;
  int locked;
  uint64_t switches;
  pthread_cond_t released;
  pthread_mutex_t mutex;
  pthread_cond_t taken;
};

// The thread that has let go of the GIL during the collection that is under way, or 0.
constinit std::atomic<pthread_t> paused_collector{0};
constinit std::atomic<const ThreadSlot*> latest_holder{nullptr};

// Returns 0 unless Python is running.
uint64_t MainInterpreter() { return IsRunning() ? AddressOf(the_layout.main_interpreter()) : 0; }

const Gil* GilOf(uint64_t interpreter) {
  const uint64_t gil =
      the_layout.minor < 12 ? the_layout.only_gil : Peek(interpreter + the_layout.interpreter_gil);
  return reinterpret_cast<const Gil*>(gil + (gil != 0 && the_layout.is_free_threaded ? 8 : 0));
}

bool IsConditionOf(const Gil* gil, const void* condition) {
  return gil != nullptr && (condition == &gil->released || condition == &gil->taken);
}

bool CollectionIsUnderWay(uint64_t interpreter) {
  const bool collecting =
      interpreter != 0 && Peek<int>(interpreter + the_layout.interpreter_collecting) != 0;
  std::atomic_thread_fence(std::memory_order_acquire);
  return collecting;
}

// No other thread can take the GIL until this returns.
int SignalCondition(pthread_cond_t* condition) noexcept {
  const uint64_t interpreter = MainInterpreter();
  const Gil* gil = interpreter != 0 ? GilOf(interpreter) : nullptr;
  if (gil != nullptr && condition == &gil->released) {
    LocateOwnState();  // For a thread that is older than the interpreter.
    if (!CollectionIsUnderWay(interpreter)) {
      paused_collector.store(0, std::memory_order_relaxed);
    } else if (paused_collector == 0) {
      paused_collector = pthread_self();
    }
  }
  return pthread_cond_signal(condition);
}

// A thread state has the kernel's id only from 3.11, and in some releases a stale one after fork.
pid_t IdOfThread(pthread_t handle) {
  const auto id_if_same = [&](const ThreadSlot* thread) -> pid_t {
    const pid_t tid = thread != nullptr ? thread->tid.load() : 0;
    return tid != 0 && thread->handle == handle ? tid : 0;
  };
  if (const pid_t tid = id_if_same(latest_holder)) return tid;
  for (const ThreadSlot* thread = FirstThread(); thread != nullptr; thread = thread->next) {
    if (const pid_t tid = id_if_same(thread)) {
      latest_holder = thread;
      return tid;
    }
  }
  return 0;
}

// The holder needs the GIL's mutex to end, so its state stays. Before 3.12 it may have changed to
// another state since it took the GIL, and freed the first.
pid_t HolderOf(const Gil& gil) {
  uint64_t state = the_layout.minor < 12 ? AddressOf(the_layout.running_thread_state()) : 0;
  if (state == 0) state = gil.last_holder;
  return state != 0 ? IdOfThread(Peek<pthread_t>(state + the_layout.thread_handle)) : 0;
}

}  // namespace

bool IsCollecting() {
  const uint64_t interpreter = MainInterpreter();
  if (!CollectionIsUnderWay(interpreter)) return false;
  const uint64_t own = AddressOf(the_layout.this_thread_state());
  if (own == 0) return false;
  if (the_layout.is_free_threaded) {
    const bool is_alone =
        Peek(own + kPreviousThreadState) == 0 && Peek(own + kNextThreadState) == 0;
    return is_alone || Peek(interpreter + the_layout.interpreter_stopper) == own;
  }
  if (const pthread_t collector = paused_collector) return collector == pthread_self();
  const Gil* gil = GilOf(interpreter);
  return gil != nullptr && gil->last_holder == own;
}

bool IsStoppedForCollector() {
  constexpr int kSuspended = 2, kSuspendedAndWaiting = 4;  // The latter is from 3.15.
  if (!IsKnown() || !the_layout.is_free_threaded || !CollectionIsUnderWay(MainInterpreter())) {
    return false;
  }
  const uint64_t own = AddressOf(the_layout.this_thread_state());
  const int attachment = own != 0 ? Peek<int>(own + the_layout.thread_attachment) : 0;
  return attachment == kSuspended || attachment == kSuspendedAndWaiting;
}

std::optional<GilWait> GilWaitOn(const void* condition) {
  const uint64_t interpreter = MainInterpreter();
  if (interpreter == 0) return std::nullopt;
  const Gil* gil = GilOf(interpreter);
  if (!IsConditionOf(gil, condition)) {
    // From 3.12 a subinterpreter may have a GIL of its own.
    if (the_layout.minor < 12 || AddressOf(the_layout.newest_interpreter()) == interpreter) {
      return std::nullopt;
    }
    const uint64_t own = AddressOf(the_layout.this_thread_state());
    gil = own != 0 ? GilOf(Peek(own + kThreadInterpreter)) : nullptr;
    if (!IsConditionOf(gil, condition)) return std::nullopt;
  }
  // A thread that waits for the GIL to be taken has just given it up, and nobody holds it yet.
  return GilWait{condition == &gil->released ? HolderOf(*gil) : 0};
}

void WatchGilReleases() {
  if (the_layout.is_free_threaded) return;
  const auto is_signal = [](const char* symbol, bool /*is_weak*/) {
    return std::strcmp(symbol, "pthread_cond_signal") == 0;
  };
  RedirectImportsOfModule(reinterpret_cast<void*>(the_layout.is_finalizing), is_signal,
                          reinterpret_cast<void*>(SignalCondition));
}

}  // namespace gpuprof::python
