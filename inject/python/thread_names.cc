// A name is the attribute `_name` of a Thread object, and the interpreter tells nobody of a change.
// So it is read as the thread starts and ends, and at intervals between. The kernel copies all that
// we read: no Python code runs, the GIL is not taken, and an object may be freed meanwhile.
//
// Names go into one channel of their own, which stays in memory until the process has a trace.
#include "inject/python/thread_names.h"

#include <functional>

#include "inject/python/interpreter.h"
#include "inject/python/objects.h"
#include "inject/session/definitions.h"
#include "inject/session/per_thread.h"
#include "inject/session/session.h"

namespace gpuprof::python {
namespace {

// With many threads the interval grows, so that reading their names stays a small load.
constexpr uint64_t kShortestInterval = 50 * kMillisecond, kIntervalPerThread = 5 * kMillisecond;
// Its least value also grows with each reading, since each wakes the writer. A name that changes
// later is still read when its thread ends, and only a kill would lose it.
constexpr uint64_t kGrowth = 10 * kMillisecond, kMostGrowth = kSecond;

constinit Key name_key{"_name"}, handle_key{"_ident"};
constinit Key threading_key{"threading"}, main_thread_key{"_main_thread"};
constinit std::atomic<uint64_t> threading_globals{0}, modules_when_searched{0};
constinit std::atomic<uint64_t> next_reading{0}, grown_by{0};

// Finds Thread objects and reads them. Async-signal-safe.
class ThreadObjects {
 public:
  // The object whose method a new thread is to call, or 0. CPython gives pthread_create a function
  // and its argument, whose second word is what to call.
  uint64_t StartedWith(const void* argument) {
    constexpr uint32_t kMethodSelf = 24;
    const uint64_t callable = memory_.Get(memory_.Get(AddressOf(argument) + 8) + 8);
    if (!objects_.IsA(callable, the_layout.method_type)) return 0;
    const uint64_t object = objects_.Field(callable, kMethodSelf);
    return objects_.Attribute(object, handle_key) != 0 ? object : 0;
  }

  // 0 until the program has imported `threading`.
  uint64_t Main() {
    constexpr uint32_t kModuleGlobals = 16;
    if (const uint64_t object = objects_.Value(threading_globals, main_thread_key)) return object;
    const uint64_t modules =
        memory_.Get(AddressOf(the_layout.main_interpreter()) + the_layout.interpreter_modules);
    const uint64_t count = objects_.Field(modules, kObjectSize);
    if (modules_when_searched.exchange(count) == count) return 0;
    threading_globals = objects_.Field(objects_.Value(modules, threading_key), kModuleGlobals);
    return objects_.Value(threading_globals, main_thread_key);
  }

  // Empty if there is none. It is valid until the next call.
  std::string_view NameOf(uint64_t object) {
    const std::string_view name =
        objects_.Text(objects_.Attribute(object, name_key), name_).value_or("");
    return name.data() == name_ ? name : "";
  }

  // 0 if the object has been freed, or its thread has yet to run.
  pthread_t HandleOf(uint64_t object) {
    const pthread_t handle = objects_.LongNumber(objects_.Attribute(object, handle_key));
    return objects_.IsReferenced(object) ? handle : 0;
  }

 private:
  char room_[1024], name_[256];
  Memory memory_{Memory::kNoFile, room_};
  Objects objects_{the_layout, memory_};
};

struct Naming {
  uint64_t scope = 0;  // The rest belongs to the thread that has this scope.
  std::atomic<uint64_t> object{0};
  std::optional<size_t> hash;  // Of the name that was last emitted.
  bool is_final = false;
};

// The lock guards the rest, and all of a Naming but its object.
constinit std::atomic<bool> names_are_locked{false};
constinit PerThread<Naming> namings;
constinit Channel* names_channel = nullptr;
constinit std::atomic<bool> channel_is_spooled{false};

// Calls `body` under the lock, unless that stays taken, as it does if a signal handler has
// interrupted its holder.
void WithLock(auto body) {
  for (int tries = 0; names_are_locked.exchange(true); ++tries) {
    if (tries == 500) return;
    Pause(20'000);
  }
  body();
  names_are_locked = false;
}

// Calls `body` under the lock, unless the thread that had `scope` has left the slot.
void WithNaming(ThreadSlot& thread, uint64_t scope, auto body) {
  WithLock([&] {
    Naming* naming = thread.scope == scope ? namings.FindOrCreate(thread) : nullptr;
    if (naming == nullptr) return;
    if (std::exchange(naming->scope, scope) != scope) {
      naming->object = 0;
      naming->hash.reset();
      naming->is_final = false;
    }
    body(*naming);
  });
}

bool NamesAreWanted() { return TheRecorder() != nullptr && OpenOrBetweenCaptures(); }

bool EmitFor(pid_t tid, const PendingEvent& event) {
  if (names_channel == nullptr)
    names_channel = TheRecorder()->NewMemoryChannel(ChannelUse::kSamples);
  if (names_channel == nullptr) return false;
  names_channel->SetOwner(tid);
  return names_channel->Emit(event, Ticks());
}

void EmitIfNew(const ThreadSlot& thread, Naming& naming, std::string_view name) {
  const size_t hash = std::hash<std::string_view>()(name);
  const pid_t tid = thread.tid;
  if (name.empty() || naming.is_final || naming.hash == hash || tid == 0) return;
  PendingEvent event(Kind::kThreadAlias);
  event.SetName(name);
  event.Set(Field::kId, tid);
  DefineByKey(event, tid, naming.scope);
  if (EmitFor(tid, event)) naming.hash = hash;
}

void Reread(ThreadObjects& objects, ThreadSlot& thread, uint64_t object) {
  const uint64_t scope = thread.scope;
  const std::string_view name = objects.NameOf(object);
  // Checked last, since the object may have been freed while its name was read.
  if (objects.HandleOf(object) != thread.handle) return;
  WithNaming(thread, scope, [&](Naming& naming) { EmitIfNew(thread, naming, name); });
}

// Returns how many threads it read.
size_t RereadAll() {
  if (TheRecorder() == nullptr || !IsRunning()) return 0;
  ThreadObjects objects;
  const uint64_t main_object = objects.Main();
  if (main_object == 0) return 0;
  const pthread_t main_handle = objects.HandleOf(main_object);
  size_t count = 0;
  for (ThreadSlot* thread = FirstThread(); thread != nullptr; thread = thread->next) {
    const Naming* naming = namings.Find(*thread);
    const uint64_t object = thread->handle == main_handle ? main_object
                            : naming != nullptr           ? naming->object.load()
                                                          : 0;
    if (object == 0 || thread->tid == 0) continue;
    Reread(objects, *thread, object);
    ++count;
  }
  return count;
}

// Returns when to call it again.
uint64_t RereadIfDue() {
  if (!IsKnown() || !NamesAreWanted()) return kNever;
  const uint64_t now = SteadyNs();
  if (now >= next_reading) {
    grown_by = std::min(grown_by + kGrowth, kMostGrowth);
    next_reading =
        now + std::max({kShortestInterval, RereadAll() * kIntervalPerThread, grown_by.load()});
  }
  return next_reading;
}

void DoBackgroundWork() {
  Recorder& recorder = *TheRecorder();
  if (IsKnown() && NamesAreWanted() && !channel_is_spooled.exchange(true)) {
    if (Channel* channel = recorder.NewSpooledChannel(ChannelUse::kSamples)) {
      WithLock([&] { names_channel = channel; });
      // The names in memory must reach the trace before those that replace them.
      recorder.Flush(0);
      next_reading = SteadyNs() + kMillisecond;
    }
  }
  recorder.ScheduleBackgroundWork(RereadIfDue());
}

void ThreadBegins(ThreadSlot& thread) {
  // Only a thread that came through our hook has an argument, and then the size of its stack.
  if (!IsRunning() || !NamesAreWanted() || thread.stack_bytes == 0) return;
  ThreadObjects objects;
  const uint64_t object = objects.StartedWith(thread.argument);
  if (object == 0) return;
  const std::string_view name = objects.NameOf(object);
  WithNaming(thread, thread.scope, [&](Naming& naming) {
    naming.object = object;
    EmitIfNew(thread, naming, name);
  });
}

void ThreadEnds(ThreadSlot& thread) {
  Naming* found = namings.Find(thread);
  if (found == nullptr) return;
  const uint64_t object = found->object.exchange(0);
  if (!NamesAreWanted()) return;
  if (ThreadObjects objects; object != 0 && IsRunning()) Reread(objects, thread, object);
  WithNaming(thread, thread.scope, [&](Naming& naming) {
    naming.is_final = true;
    PendingEvent event(Kind::kUndefine);
    event.Set(DefinitionField::kScope, naming.scope);
    if (naming.hash) EmitFor(thread.tid, event);
  });
}

// The thread that forked is the child's main thread, and has a new id.
void ResetInChild() {
  names_are_locked = channel_is_spooled = false;
  names_channel = nullptr;
  next_reading = grown_by = 0;
  namings.ForgetAll();
}

}  // namespace

// The name goes into our channel too, where it is sure to follow any that we have given.
void PreferThreadName(pid_t tid, std::string_view name) {
  if (!IsKnown() || !NamesAreWanted()) return;
  for (ThreadSlot* thread = FirstThread(); thread != nullptr; thread = thread->next) {
    if (tid == 0 || thread->tid != tid) continue;
    WithNaming(*thread, thread->scope, [&](Naming& naming) {
      naming.is_final = false;
      if (naming.hash) EmitIfNew(*thread, naming, name);
      naming.is_final = true;
    });
  }
}

constinit const SourceHooks kThreadNameHooks{
    .stop = [](format::Ending) { RereadAll(); },
    .flush = [](bool /*certain*/) { RereadAll(); },
    .reset_in_child = ResetInChild,
    .background_work = DoBackgroundWork,
    .dormant_work = [](uint64_t& /*due*/) { RereadIfDue(); },
    .thread_begins = ThreadBegins,
    .thread_ends = ThreadEnds};

}  // namespace gpuprof::python
