// Tells which asyncio task or greenlet a thread is running.
//
// Every event loop runs a task's steps inside the task's own contextvars.Context, so that object
// names it. A greenlet is named by the root of its frames. A context that is copied, as for a new
// task or for a job of asyncio.to_thread, *serves* the task that the copier served, until it begins
// a range of its own.
#pragma once

#include "collector/channel/event.h"
#include "inject/python/interpreter.h"

namespace gpuprof::python {

using Task = uint32_t;  // 0 outside tasks.

// Until a range has begun in a task, no other event asks for one.
inline constinit std::atomic<bool> tasks_have_ranges{false};

// Once tasks have ranges, this is called with the GIL held whenever a context has been freed, which
// any event loop does all the time. An exception may be pending.
inline constinit std::atomic<void (*)()> after_freed_context{nullptr};

Task FindTaskOfRange();
Task FindServedTask();
Task FindServedTaskWithRanges();

// All but WatchForTasks are async-signal-safe, and make no system call in a single interpreter.

// The task that a range belongs to, if it begins or ends now.
inline Task TaskOfRange() { return IsKnown() ? FindTaskOfRange() : 0; }
// Makes `task` serve itself. Returns the other one that it had served, or 0.
Task BeginRangeIn(Task task);

inline Task ServedTask() {
  return tasks_have_ranges.load(std::memory_order_relaxed) ? FindServedTask() : 0;
}
inline void AttachServedTask(PendingEvent& event) {
  if (const Task task = ServedTask()) event.Set(Field::kTask, task);
}

// False if asyncio or contextvars is built into the interpreter. Their copies must then be
// reported.
bool SeesAllCopies();
// Makes a context serve what the calling thread serves, unless it is known already.
void LinkToCopier(const void* context);

// For the hook on dlsym, by which the interpreter starts each extension module.
void WatchForTasks(const char* symbol);

}  // namespace gpuprof::python
