#include "inject/waits/await_hooks.h"

#include <link.h>

#include "collector/base/mix.h"
#include "inject/linking/hook.h"
#include "inject/python/c_api.h"
#include "inject/python/slots.h"
#include "inject/python/tasks.h"
#include "inject/session/session.h"
#include "inject/stacks/caller_stack.h"
#include "inject/unwind/fibres.h"

namespace gpuprof {
namespace python {
namespace {

// Shorter ones are many, and cannot be a finding.
constexpr uint64_t kShortestAwait = kMillisecond;

// An entry is a hash of an iterator and its task, above the microsecond at which it yielded. Awaits
// that share an entry displace each other, which only loses their lines.
constexpr unsigned kTimeBits = 44;
constexpr uint64_t kTimeMask = (uint64_t{1} << kTimeBits) - 1;
constinit std::atomic<uint64_t> suspensions[1 << 14]{};

using Traverse = int (*)(void* object, int (*visit)(void* referent, void* data), void* data);
constinit WrappedSlot<void*(void* iterator)> advance_future;
constinit WrappedSlot<int(void* iterator, void* value, void** result)> send_to_future;
constinit WrappedSlot<void(void* iterator)> destroy_iterator;
constinit WrappedSlot<int(void* task, void* arguments, void* keywords)> start_task;
constinit WrappedSlot<void*(void* function, void** arguments, size_t count, void* names)>
    copy_context;
constinit Traverse traverse_task = nullptr;
constinit WrappedSlot<void*(void* target, void* arguments, void* keywords)> switch_greenlet;
constinit std::atomic<bool> greenlets_are_due{false};

void RecordAwait(Task task, uint64_t duration) {
  if (duration < kShortestAwait || !Recording()) return;
  const ErrnoGuard errno_guard;
  PendingEvent event(Kind::kAwait);
  event.Set(Field::kDuration, duration);
  event.Set(Field::kTask, task);
  AttachCallerStack(event);
  Record(event);
}

Task TaskToWatch() {
  const bool is_wanted =
      tasks_have_ranges.load(std::memory_order_relaxed) && OpenOrBetweenCaptures();
  return is_wanted ? FindServedTaskWithRanges() : 0;
}

std::atomic<uint64_t>& SuspensionOf(void* iterator) {
  return suspensions[MixWords(0, AddressOf(iterator), 0) % std::size(suspensions)];
}

uint64_t StampOf(void* iterator, Task task) {
  return (MixWords(0, AddressOf(iterator), task) & ~kTimeMask) | (MonotonicNs() / 1000 & kTimeMask);
}

void NoteSuspension(void* iterator) {
  if (const Task task = TaskToWatch()) {
    SuspensionOf(iterator).store(StampOf(iterator, task), std::memory_order_relaxed);
  }
}

void* AdvanceFuture(void* iterator) {
  void* yielded = advance_future(iterator);
  if (yielded != nullptr) NoteSuspension(iterator);
  return yielded;
}

int SendToFuture(void* iterator, void* value, void** result) {
  constexpr int kYielded = 1;  // PYGEN_NEXT
  const int outcome = send_to_future(iterator, value, result);
  if (outcome == kYielded) NoteSuspension(iterator);
  return outcome;
}

void DestroyIterator(void* iterator) {
  if (const uint64_t suspension = SuspensionOf(iterator).exchange(0)) {
    const Task task = TaskToWatch();
    const uint64_t now = StampOf(iterator, task);
    // The collector frees the iterators of abandoned tasks, in any other.
    if ((now ^ suspension) <= kTimeMask) RecordAwait(task, ((now - suspension) & kTimeMask) * 1000);
  }
  destroy_iterator(iterator);
}

void* SwitchGreenlet(void* target, void* arguments, void* keywords) {
  const Task task = TaskToWatch();
  if (task == 0) return switch_greenlet(target, arguments, keywords);
  const uint64_t since = MonotonicNs();
  void* result = switch_greenlet(target, arguments, keywords);
  RecordAwait(task, MonotonicNs() - since);
  return result;
}

// A task's layout is private, but it shows the collector what it refers to.
int StartTask(void* task, void* arguments, void* keywords) {
  const auto link = [](void* object, void* /*data*/) {
    const uint64_t type = Peek(AddressOf(object) + the_layout.InObject(kObjectType));
    if (type == the_layout.context_type) LinkToCopier(object);
    return 0;
  };
  const int error = start_task(task, arguments, keywords);
  if (error == 0) traverse_task(task, link, nullptr);
  return error;
}

void* CopyContext(void* function, void** arguments, size_t count, void* names) {
  void* copy = copy_context(function, arguments, count, names);
  if (copy != nullptr) LinkToCopier(copy);
  return copy;
}

uint64_t FieldOf(const Object& object, uint32_t offset) {
  return AddressOf(object.Get()) + the_layout.InObject(offset);
}

// A proxy may claim any `__class__`.
bool HasType(const Object& object, std::string_view name) {
  if (object.Get() == nullptr) return false;
  const uint64_t type = Peek(FieldOf(object, kObjectType));
  return name == Peek<const char*>(type + the_layout.InObject(kTypeName));
}

// For a thread that holds the GIL. Another interpreter has types of its own, and may be closing.
bool MayLookUp() {
  return IsRunning() && api.interpreter() == the_layout.main_interpreter() &&
         api.pending_error() == nullptr;
}

// Visits those of the subclasses that are written in C and have this name. Unlike a module's
// attribute, that cannot have been replaced by the program.
void ForType(const Object& base, std::string_view name, void (*visit)(const Object& type)) {
  const Object types = base.Attribute("__subclasses__").Call();
  for (ssize_t i = 0; types.Item(i).Get() != nullptr; ++i) {
    const Object type = types.Item(i);
    if (name == Peek<const char*>(FieldOf(type, kTypeName))) return visit(type);
  }
}

void WrapIterators(const Object& type) {
  destroy_iterator.Wrap(FieldOf(type, kTypeDestructor), DestroyIterator);
  advance_future.Wrap(FieldOf(type, kTypeNext), AdvanceFuture);
  if (const uint64_t methods = Peek(FieldOf(type, kTypeAsyncMethods))) {
    send_to_future.Wrap(methods + kAsyncSend, SendToFuture);
  }
}

void WrapTasks(const Object& type) {
  traverse_task = Peek<Traverse>(FieldOf(type, kTypeTraverse));
  start_task.Wrap(FieldOf(type, kTypeInit), StartTask);
}

// gevent switches through the table of greenlet's C interface.
void WrapGreenlets() {
  constexpr uint32_t kSwitchInTable = 6 * sizeof(void*);  // PyGreenlet_Switch_NUM
  const Object capsule = Object::Module("greenlet._greenlet").Attribute("_C_API");
  if (capsule.Get() == nullptr || !greenlets_are_due.exchange(false)) return;
  if (void* table = api.unwrap_capsule(capsule.Get(), "greenlet._C_API")) {
    switch_greenlet.Wrap(AddressOf(table) + kSwitchInTable, SwitchGreenlet);
  }
  api.clear_error();
}

// Outside this function, a greenlet's stack has whatever frames other greenlets left there.
void FindRootOfGreenlets(void* library) {
  constexpr char kBootstrap[] = "_ZN8greenlet12UserGreenlet15inner_bootstrapEP9_greenletP7_object";
  void *function = NextDlsym()(library, kBootstrap), *symbol = nullptr;
  Dl_info place;
  if (function == nullptr || dladdr1(function, &place, &symbol, RTLD_DL_SYMENT) == 0) return;
  if (symbol != nullptr) {
    fibre_root.Set(AddressOf(function), static_cast<const Elf64_Sym*>(symbol)->st_size);
  }
}

void WrapAsyncio() {
  if (!MayLookUp() || after_freed_context.exchange(nullptr) == nullptr) return;
  const Object root = Object::Module("builtins").Attribute("object");
  ForType(root, "_asyncio.FutureIter", WrapIterators);
  if (SeesAllCopies()) return;
  ForType(root, "_asyncio.Future",
          [](const Object& future) { ForType(future, "_asyncio.Task", WrapTasks); });
  const Object function = Object::Module("_contextvars").Attribute("copy_context");
  if (HasType(function, "builtin_function_or_method") &&
      function.Attribute("__name__").Text() == "copy_context") {
    // Its C function stays, since that is a part of its hash.
    copy_context.Wrap(FieldOf(function, kFunctionVectorcall), CopyContext);
  }
}

void StartWatchingAsyncio() {
  if (IsEnabled(Source::kPython) && ResolveApi()) after_freed_context = WrapAsyncio;
}

}  // namespace
}  // namespace python

// A module's objects exist only once it has started, which the start of one of gevent's shows.
void WatchForGreenlets(void* library, const char* symbol) {
  using python::api;
  if (symbol == nullptr || !std::string_view(symbol).starts_with("PyInit_")) return;
  if (!python::IsRunning()) return;
  const ErrnoGuard errno_guard;
  if (std::string_view(symbol) == "PyInit__greenlet") {
    python::FindRootOfGreenlets(library);
    python::greenlets_are_due = python::HasApi();
  } else if (python::greenlets_are_due && api.this_thread_state() != nullptr &&
             api.holds_gil() != 0 && python::MayLookUp()) {
    python::WrapGreenlets();
  }
}

constinit const SourceHooks kAwaitHooks{.start = python::StartWatchingAsyncio};

}  // namespace gpuprof
