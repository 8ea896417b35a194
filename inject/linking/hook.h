// For defining *hooks*: exported functions that interpose on libc's, and pass the call on.
#pragma once

#include <dlfcn.h>

#include <atomic>

#define GPROF_EXPORT extern "C" [[gnu::visibility("default")]]

namespace gpuprof {

// Looks a symbol up with RTLD_NEXT. Returns null if no later module defines it.
void* FindNextFunction(const char* name);

// dlmopen loads a second copy of this library, which has no hooks in place. Returns the preloaded
// copy's `function` in such a second one, and otherwise null.
void* FindInPreloadedCopy(const char* function);

// The dlsym that our hook hides: another preload's, or else glibc's.
using Dlsym = void* (*)(void*, const char*);
Dlsym NextDlsym();

// The definition that a hook interposes on. Hooks can run before our constructor, so it is found on
// first use; but dlsym is not async-signal-safe, so ResolveHooks finds them all at start-up.
struct NextFunction {
  const char* name;
  std::atomic<void*> address{nullptr};

  void* Resolve() {
    void* found = address.load(std::memory_order_relaxed);
    if (found == nullptr) address = found = FindNextFunction(name);
    return found;
  }
};

void ResolveHooks();

// Defines the NextFunction next_function_<name>. The linker gathers all of these into one array.
#define GPROF_NEXT_FUNCTION(name) \
  [[gnu::section("gprof_next"),   \
    gnu::used]] constinit static gpuprof::NextFunction next_function_##name{#name};

// Also defines Next_<name>(), which returns the address of that function with its type.
#define GPROF_INTERPOSES(name)                                                  \
  GPROF_NEXT_FUNCTION(name)                                                     \
  static auto Next_##name() {                                                   \
    return reinterpret_cast<decltype(&(name))>(next_function_##name.Resolve()); \
  }

}  // namespace gpuprof
