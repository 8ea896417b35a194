// The one CPython of the process: linked to the program, or loaded later by dlopen.
#pragma once

#include <atomic>

#include "inject/python/layout.h"
#include "inject/session/source_hooks.h"

namespace gpuprof::python {

extern const SourceHooks kInterpreterHooks;

// It is valid once IsKnown, and never changes after that.
inline constinit Layout the_layout{};
inline constinit std::atomic<bool> layout_is_known{false};

// Both are async-signal-safe.
inline bool IsKnown() { return layout_is_known.load(std::memory_order_acquire); }
// False also at shutdown, when thread states are freed under their threads.
inline bool IsRunning() { return IsKnown() && the_layout.is_finalizing() == 0; }

// For the hooks on dlsym and dlclose. A program cannot use a Python that it has opened without
// looking something up in it, or in the plugin that needs it.
void BeforeLookup(void* library);
void BeforeUnload();

}  // namespace gpuprof::python
