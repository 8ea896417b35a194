// Finds the function that a call would have reached without our hook. MPI may be loaded late, and
// visible only to the module that needs it, while another module has serial stubs.
#pragma once

#include <cstdint>

#include "inject/mpi/hooks.h"

namespace gpuprof::mpi {

// A reference to a module that is already loaded, which keeps it loaded.
class ModuleHandle {
 public:
  static ModuleHandle Named(const char* path);  // "" is the program.
  static ModuleHandle Holding(const void* address);
  ModuleHandle(const ModuleHandle&) = delete;
  ~ModuleHandle();

  explicit operator bool() const { return handle_ != nullptr; }
  uint64_t Base() const;
  void* Find(const char* symbol) const;  // Searches the module and its dependencies.
  void KeepForEver() { handle_ = nullptr; }

 private:
  explicit ModuleHandle(void* handle) : handle_(handle) {}
  void* handle_;
};

struct Segment {
  const void *start, *end;
  size_t module_index;  // The module's place in the order of loading.
  const char* module_path = "";
};
Segment SegmentOf(const void* address);  // Empty if no module holds it.

struct Binding {
  void* next;  // Null if nothing defines the function.
  // A function that every real MPI has, which tells one from another. Null for serial stubs.
  void* anchor;
};

// Call this before the program's main, to see whether it is linked with an MPI.
void StartLookup();

// Binds `symbol` to the module's own libraries, unless a global definition was there first.
// `inside` is an address in the module.
Binding BindOwn(const ModuleHandle& module, const char* symbol, const void* inside);

// Finds the function that `caller` would have reached. The answer is cached.
Binding Bind(HookEntry& entry, const void* caller);

}  // namespace gpuprof::mpi
