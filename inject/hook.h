// For defining functions that stand in front of libc's.
#pragma once

#include <dlfcn.h>

#include <atomic>

#define GPROF_EXPORT extern "C" [[gnu::visibility("default")]]

namespace gpuprof {

void* FindHidden(const char* name);

// The definition that a hook hides. Hooks can run before our constructor, so it is found on first
// use; but dlsym is not async-signal-safe, so ResolveHooks finds them all at start-up.
struct HiddenFunction {
  const char* name;
  std::atomic<void*> address{nullptr};

  void* Resolve() {
    void* found = address.load(std::memory_order_relaxed);
    if (found == nullptr) address = found = FindHidden(name);
    return found;
  }
};

void ResolveHooks();

// Defines hidden_<name>. The linker gathers them into one array.
#define GPROF_HIDDEN_FUNCTION(name) \
  [[gnu::section("gprof_hidden"),   \
    gnu::used]] constinit static gpuprof::HiddenFunction hidden_##name{#name};

// Also defines Next_<name>(), which returns the hidden function.
#define GPROF_HIDES(name)     \
  GPROF_HIDDEN_FUNCTION(name) \
  static auto Next_##name() { return reinterpret_cast<decltype(&(name))>(hidden_##name.Resolve()); }

}  // namespace gpuprof
