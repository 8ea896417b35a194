#include "inject/python/tasks.h"

#include <string_view>

#include "collector/base/system.h"
#include "inject/linking/hook.h"
#include "inject/linking/imports.h"
#include "inject/python/frame_homes.h"
#include "inject/python/slots.h"

namespace gpuprof::python {
namespace {

constexpr auto kRelaxed = std::memory_order_relaxed;

// Tasks that share an entry displace each other, which only loses what they serve.
struct alignas(16) Link {
  std::atomic<Task> task, served;
  // A task's number is used again once it has ended, and then it has another generation.
  std::atomic<uint32_t> generation, served_generation;
};
constexpr unsigned kLinkBits = 13;
constinit Link links[1 << kLinkBits]{};

constinit WrappedSlot<void(void*)> destroy_context;

// Every event loop copies a context before it runs a task. So while all copies are seen and there
// has been none, a range need not ask the interpreter.
constinit std::atomic<bool> sees_copies{false}, may_have_tasks{false};
constinit std::atomic<bool> has_greenlets{false};
GPROF_THREAD_LOCAL uint64_t main_greenlet = 0;  // Known only on the thread that imported them.

Link& LinkOf(Task task) { return links[task * 0x9E3779B9 >> (32 - kLinkBits)]; }

void Renew(Link& link, Task task) {
  link.served.store(0, kRelaxed);
  link.generation.store(link.generation.load(kRelaxed) + 1, kRelaxed);
  link.task.store(task, kRelaxed);
}

void Serve(Link& link, Task served) {
  link.served_generation.store(LinkOf(served).generation.load(kRelaxed), kRelaxed);
  link.served.store(served, kRelaxed);
}

// The task with ranges that `task` serves, which may be itself, or 0.
Task ServedBy(Task task) {
  const Link& link = LinkOf(task);
  const Task served = link.task.load(kRelaxed) == task ? link.served.load(kRelaxed) : 0;
  const bool lives =
      LinkOf(served).generation.load(kRelaxed) == link.served_generation.load(kRelaxed);
  return lives ? served : 0;
}

// Objects lie 16 bytes apart at least, so two have one number only if they are 64 GiB apart.
Task NumberOf(uint64_t address) { return address >> 4; }

uint64_t OwnThreadState() {
  if (!IsRunning()) return 0;
  const uint64_t state = AddressOf(the_layout.this_thread_state());
  Memory memory(/*probed=*/true);
  return FrameHomes::AreKnownFor(the_layout, state, memory) ? state : 0;
}

// A thread makes a context of its own at the first use of a variable, but never enters that one.
uint64_t EnteredContext(uint64_t state) {
  const uint64_t context = Peek(state + the_layout.thread_context);
  return context != 0 && Peek<int>(context + the_layout.InObject(kContextIsEntered)) != 0 ? context
                                                                                          : 0;
}

bool RunsCoroutine(uint64_t state) {
  const uint64_t innermost = Peek(state + the_layout.thread_exceptions);
  return innermost != 0 && Peek(innermost + the_layout.exception_previous) != 0;
}

// The outermost frame or, from 3.11, the first of the chunks that hold the frames.
uint64_t RootOfFrames(uint64_t state) {
  constexpr int kMostSteps = 1 << 14;
  const bool has_chunks = the_layout.minor >= 11;
  const uint32_t previous = has_chunks ? 0 : the_layout.frame_previous;
  uint64_t root = Peek(state + (has_chunks ? the_layout.thread_chunk : the_layout.thread_frame));
  for (int i = 0; root != 0 && Peek(root + previous) != 0 && i < kMostSteps; ++i) {
    root = Peek(root + previous);
  }
  return root;
}

Task GreenletOf(uint64_t state) {
  const uint64_t root = has_greenlets.load(kRelaxed) ? RootOfFrames(state) : 0;
  return root != main_greenlet ? NumberOf(root) : 0;
}

void* CopyCurrentContext() {
  if (!may_have_tasks.load(kRelaxed)) may_have_tasks = true;
  void* copy = the_layout.copy_current_context();
  if (copy != nullptr && tasks_have_ranges.load(kRelaxed)) LinkToCopier(copy);
  return copy;
}

// A new context must not get the link of one that had its address.
void DestroyContext(void* context) {
  const Task task = NumberOf(AddressOf(context));
  if (LinkOf(task).task.load(kRelaxed) == task) Renew(LinkOf(task), 0);
  destroy_context(context);
  if (const auto hook = after_freed_context.load(kRelaxed)) hook();
}

// A module that is built in has no imports to redirect.
bool CopiersAreShared() {
  struct BuiltIn {
    const char* name;
    void* start;
  };
  const auto* table = static_cast<BuiltIn**>(NextDlsym()(RTLD_DEFAULT, "PyImport_Inittab"));
  if (table == nullptr) return false;
  for (const BuiltIn* module = *table; module->name != nullptr; ++module) {
    const std::string_view name = module->name;
    if (name == "_asyncio" || name == "_contextvars") return false;
  }
  return true;
}

}  // namespace

// From 3.14 every thread runs in a context, which does not make it a task.
Task FindTaskOfRange() {
  if (sees_copies.load(kRelaxed) && !may_have_tasks.load(kRelaxed)) return 0;
  const uint64_t state = OwnThreadState();
  if (state == 0) return 0;
  const uint64_t context = EnteredContext(state);
  return context != 0 && RunsCoroutine(state) ? NumberOf(context) : GreenletOf(state);
}

Task FindServedTask() {
  const uint64_t state = OwnThreadState();
  if (state == 0) return 0;
  const Task own = NumberOf(EnteredContext(state));
  if (const Task served = ServedBy(own); own != 0 && served != 0) return served;
  return own != 0 && RunsCoroutine(state) ? own : GreenletOf(state);
}

Task FindServedTaskWithRanges() { return ServedBy(FindServedTask()); }

bool SeesAllCopies() { return sees_copies; }

void LinkToCopier(const void* context) {
  const Task task = NumberOf(AddressOf(context)), served = FindServedTaskWithRanges();
  Link& link = LinkOf(task);
  if (link.task.load(kRelaxed) == task) return;
  Renew(link, task);
  if (served != 0) Serve(link, served);
}

Task BeginRangeIn(Task task) {
  if (!tasks_have_ranges.load(kRelaxed)) {
    destroy_context.Wrap(the_layout.context_type + the_layout.InObject(kTypeDestructor),
                         DestroyContext);
    tasks_have_ranges = true;
  }
  const Task served = ServedBy(task);
  if (served == task) return 0;
  Link& link = LinkOf(task);
  if (link.task.load(kRelaxed) != task) Renew(link, task);
  Serve(link, task);
  return served;
}

void WatchForTasks(const char* symbol) {
  const std::string_view name = symbol != nullptr ? symbol : "";
  if (!name.starts_with("PyInit_") || !IsKnown()) return;
  const ErrnoGuard errno_guard;
  if (!sees_copies && !may_have_tasks) (CopiersAreShared() ? sees_copies : may_have_tasks) = true;
  if (name == "PyInit__greenlet" && !has_greenlets) {
    if (const uint64_t state = OwnThreadState()) main_greenlet = RootOfFrames(state);
    may_have_tasks = has_greenlets = true;
  }
  if (name != "PyInit__asyncio" && name != "PyInit__contextvars" && name != "PyInit_loop") return;
  bool is_redirected = false;
  try {
    const auto copies = [](const char* import, bool /*is_weak*/) {
      return std::string_view(import) == "PyContext_CopyCurrent";
    };
    for (const ImportSlot& slot : FindImports(copies)) {
      // Another thread may still be loading any other module.
      if (slot.module.find(name.substr(name.find('_') + 1)) == std::string::npos) continue;
      is_redirected = slot.Write(reinterpret_cast<void*>(CopyCurrentContext));
    }
  } catch (const std::bad_alloc&) {
    is_redirected = false;  // Tasks then serve only themselves.
  }
  if (!is_redirected) may_have_tasks = true;
}

}  // namespace gpuprof::python
