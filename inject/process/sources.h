// The event sources, and the moments of a process's life that they can take part in.
#pragma once

#include <span>

#include "collector/format/schema.h"
#include "collector/settings.h"

namespace gpuprof {

struct Thread;

// Any of these may be null.
struct SourceHooks {
  // Once for each exec, before the program's main. `enabled` is false if this source will not
  // record.
  void (*start)(bool enabled) = nullptr;
  // A capture opens, also in a forked child; without GPROF_CAPTURE there is only one. On any
  // thread, which may be the program's, so it must be quick and wait for no file.
  void (*open)() = nullptr;
  // On a thread of the program's, which is about to do what may close the capture.
  void (*may_pause)() = nullptr;
  // A capture closes, and another may open. As `open`.
  void (*pause)() = nullptr;
  // Recording ends for good. On the supervisor, and within 500 ms.
  void (*stop)(format::Ending reason) = nullptr;
  // The process is about to die or exec, or, unless `certain`, may be. Async-signal-safe, and
  // within 200 ms.
  void (*flush)(bool certain) = nullptr;
  // In a forked child, where other threads are gone and may have held locks. Must not allocate.
  void (*reset_in_child)() = nullptr;
  // In a forked child as fork returns, if it may allocate.
  void (*forked)() = nullptr;
  // On the writer thread, after Recorder::AskForChores.
  void (*chores)() = nullptr;
  // On the thread itself.
  void (*thread_begins)(Thread& thread) = nullptr;
  void (*thread_ends)(Thread& thread) = nullptr;
  // Before its first event, and the first after it cleared this_thread.events.
  void (*thread_emits)(Thread& thread) = nullptr;
};

struct SourceEntry {
  Source source;
  const SourceHooks& hooks;
};
std::span<const SourceEntry> AllSources();

// Calls one hook of every source that has it.
template <typename Hook, typename... Arguments>
void TellSources(Hook SourceHooks::* hook, Arguments&&... arguments) {
  for (const SourceEntry& entry : AllSources()) {
    if (entry.hooks.*hook != nullptr) (entry.hooks.*hook)(arguments...);
  }
}

}  // namespace gpuprof
