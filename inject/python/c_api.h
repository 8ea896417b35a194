// CPython's public functions, for the few things that are done with the GIL held.
#pragma once

#include <sys/types.h>

#include <string_view>

namespace gpuprof::python {

struct Api {
  int (*is_initialized)();
  int (*holds_gil)();
  void* (*this_thread_state)();
  void* (*interpreter)();
  void* (*current_frame)();
  void* (*modules)();
  void* (*attribute)(void* object, const char* name);
  void* (*value)(void* mapping, const char* key);
  void* (*item)(void* sequence, ssize_t index);
  void* (*call)(void* function);
  void* (*unwrap_capsule)(const void* capsule, const char* name);
  const char* (*text)(void* string);
  long (*number)(void* integer);
  void (*release)(void* object);
  void* (*pending_error)();
  void (*clear_error)();
  int (*add_hook)(int (*hook)(const char*, void*, void*), void* data);
  int (*call_later)(int (*function)(void*), void* data);
};
inline constinit Api api{};

// For start-up. Returns whether `api` may be used, which needs Python to be linked to the program.
bool ResolveApi();
inline bool HasApi() { return api.call_later != nullptr; }

// Owns a reference. Every lookup in a missing object gives a missing one. It clears any pending
// exception.
class Object {
 public:
  explicit Object(void* object) : object_(object) {
    if (object == nullptr) api.clear_error();
  }
  Object(const Object&) = delete;
  ~Object() { api.release(object_); }

  // Imports nothing.
  static Object Module(const char* name) { return Object(api.value(api.modules(), name)); }

  Object Attribute(const char* name) const { return Lookup(api.attribute, name); }
  Object Value(const char* key) const { return Lookup(api.value, key); }
  Object Item(ssize_t index) const { return Lookup(api.item, index); }
  Object Call() const { return Lookup(api.call); }

  const void* Get() const { return object_; }
  std::string_view Text() const;
  long Number() const;

 private:
  Object Lookup(auto function, auto... key) const {
    return Object(object_ != nullptr ? function(object_, key...) : nullptr);
  }

  void* object_;
};

}  // namespace gpuprof::python
