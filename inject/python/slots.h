// Stands in front of a function that one of CPython's types holds. Async-signal-safe.
#pragma once

#include <atomic>

#include "inject/python/layout.h"

namespace gpuprof::python {

template <typename Function>
class WrappedSlot {
 public:
  // Only the first call acts: a later tool's wrapper may call ours. An empty slot stays empty.
  void Wrap(uint64_t address, Function* wrapper) {
    const std::atomic_ref slot(*reinterpret_cast<Function**>(address));
    Function *none = nullptr, *found = slot;
    if (found != nullptr && original_.compare_exchange_strong(none, found)) slot = wrapper;
  }

  auto operator()(auto... arguments) const { return original_.load()(arguments...); }

 private:
  std::atomic<Function*> original_{nullptr};
};

}  // namespace gpuprof::python
