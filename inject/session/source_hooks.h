// The moments of a process's life that an event source can take part in.
#pragma once

#include "collector/format/schema.h"
#include "inject/session/upcalls.h"

namespace gpuprof {

struct ThreadSlot;

// Any of these may be null, so call them only through TellSources. A source's hooks are called
// whether or not it is enabled: IsEnabled tells it which.
struct SourceHooks {
  // Called once for each exec, before the program's main.
  void (*start)() = nullptr;
  // A capture is about to open, also in a forked child. Without GPROF_CAPTURE there is only one
  // capture. The calling thread may be the program's, so this must be quick and wait for no file.
  void (*open)() = nullptr;
  // Called on a thread of the program's that is about to do what may close the capture.
  void (*may_pause)() = nullptr;
  // A capture has closed, and another may open. The rules of `open` apply.
  void (*pause)() = nullptr;
  // Recording has ended for good. Called on the supervisor's thread, or on the thread that failed
  // to start it. Every wait must have a timeout, of about 500 ms at most.
  void (*stop)(format::Ending reason) = nullptr;
  // The process is about to die or exec; unless `certain`, it only may be. This must be
  // async-signal-safe, and every wait must have a timeout.
  void (*flush)(bool certain) = nullptr;
  // Called in a forked child, whose other threads are gone and may have held locks. This must not
  // allocate.
  void (*reset_in_child)() = nullptr;
  // Called in a forked child as fork returns, if the child records and may allocate.
  void (*forked)() = nullptr;
  // Called on the writer thread, whenever any source has requested or scheduled background work.
  void (*background_work)() = nullptr;
  // Called on the supervisor's thread, every 100 ms or more often, while the window is open and
  // there is no writer yet. It lowers `due`, in SteadyNs, to be called sooner. It must open no
  // file.
  void (*dormant_work)(uint64_t& due) = nullptr;
  // Called on the observer's thread, which has descriptors of its own and which no disk can stall.
  // It lowers `due`, in SteadyNs, to be called again by then.
  void (*observe)(uint64_t& due) = nullptr;
  // Called on the thread itself. A library's constructor may start a thread before `start`.
  void (*thread_begins)(ThreadSlot& thread) = nullptr;
  void (*thread_ends)(ThreadSlot& thread) = nullptr;
  // Called on the thread before its first event, and before the first event that follows a source's
  // clearing of this_thread.events. `thread.events` is the thread's channel.
  void (*thread_emits)(ThreadSlot& thread) = nullptr;
};

// Calls one hook of every source that has it.
template <typename Hook, typename... Arguments>
void TellSources(Hook SourceHooks::* hook, Arguments&&... arguments) {
  for (const SourceHooks* source : AllSources()) {
    if (source->*hook != nullptr) (source->*hook)(arguments...);
  }
}

}  // namespace gpuprof
