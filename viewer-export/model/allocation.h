// A block of memory, from its allocation to its free.
#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <string>

#include "viewer-export/model/label.h"
#include "viewer-export/model/stack_table.h"
#include "viewer-export/model/time.h"

namespace gpuprof {

// Tensors lie inside CUDA's allocations, so they have locations of their own.
struct MemoryLocation {
  enum class Kind : uint32_t { kGpu, kPinned, kManaged, kUnknown, kTensors };

  Kind kind;
  uint32_t device_type = 0;  // Of tensors, as in Label.
  DeviceId device{};

  std::optional<DeviceId> Gpu() const;
  std::string Text() const;

  auto operator<=>(const MemoryLocation&) const = default;
};

struct Allocation {
  // `order` tells apart those of one process that have the same time.
  struct Moment {
    RunTime time;
    uint64_t order;

    auto operator<=>(const Moment&) const = default;
  };

  MemoryLocation location;
  Tid tid;
  uint64_t bytes;
  Moment start, end;  // Cut to the window.
  const Label* call;  // The CUDA call that allocated, if there is one.
  StackId stack;
  bool predates_window;
  bool open;  // Still held at `end`, where the window or the trace ends.
};

}  // namespace gpuprof
