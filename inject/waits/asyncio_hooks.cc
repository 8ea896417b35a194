#include "inject/waits/asyncio_hooks.h"

#include "collector/base/mix.h"
#include "inject/python/c_api.h"
#include "inject/python/slots.h"
#include "inject/python/tasks.h"
#include "inject/session/session.h"
#include "inject/stacks/caller_stack.h"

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
constinit WrappedSlot<void*(void* module, void* unused)> copy_context;
constinit Traverse traverse_task = nullptr;

std::atomic<uint64_t>& SuspensionOf(void* iterator) {
  return suspensions[MixWords(0, AddressOf(iterator), 0) % std::size(suspensions)];
}

uint64_t StampOf(void* iterator, Task task) {
  return (MixWords(0, AddressOf(iterator), task) & ~kTimeMask) | (MonotonicNs() / 1000 & kTimeMask);
}

void NoteSuspension(void* iterator) {
  if (const Task task = OpenOrBetweenCaptures() ? FindServedTaskWithRanges() : 0) {
    SuspensionOf(iterator).store(StampOf(iterator, task), std::memory_order_relaxed);
  }
}

// The collector frees the iterators of abandoned tasks, in any other.
void RecordAwait(void* iterator, uint64_t suspension) {
  const Task task = FindServedTaskWithRanges();
  const uint64_t now = StampOf(iterator, task), duration = ((now - suspension) & kTimeMask) * 1000;
  if ((now ^ suspension) > kTimeMask || duration < kShortestAwait || !Recording()) return;
  const ErrnoGuard errno_guard;
  PendingEvent event(Kind::kAwait);
  event.Set(Field::kDuration, duration);
  event.Set(Field::kTask, task);
  AttachCallerStack(event);
  Record(event);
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
    RecordAwait(iterator, suspension);
  }
  destroy_iterator(iterator);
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

void* CopyContext(void* module, void* unused) {
  void* copy = copy_context(module, unused);
  if (copy != nullptr) LinkToCopier(copy);
  return copy;
}

uint64_t FieldOf(const Object& object, uint32_t offset) {
  return AddressOf(object.Get()) + the_layout.InObject(offset);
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

void WrapAsyncio() {
  if (!IsRunning() || api.pending_error() != nullptr) return;
  if (after_freed_context.exchange(nullptr) == nullptr) return;
  const Object root = Object::Module("builtins").Attribute("object");
  ForType(root, "_asyncio.FutureIter", WrapIterators);
  if (SeesAllCopies()) return;
  ForType(root, "_asyncio.Future",
          [](const Object& future) { ForType(future, "_asyncio.Task", WrapTasks); });
  const Object function = Object::Module("_contextvars").Attribute("copy_context");
  if (function.Attribute("__class__").Attribute("__name__").Text() ==
      "builtin_function_or_method") {
    copy_context.Wrap(Peek(FieldOf(function, kFunctionDefinition)) + kDefinedFunction, CopyContext);
  }
}

void StartWatchingAsyncio() {
  if (IsEnabled(Source::kPython) && ResolveApi()) after_freed_context = WrapAsyncio;
}

}  // namespace
}  // namespace python

constinit const SourceHooks kAsyncioHooks{.start = python::StartWatchingAsyncio};

}  // namespace gpuprof
