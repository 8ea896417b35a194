// What is known of each executable graph, by its handle.
#pragma once

#include <cuda.h>

#include <atomic>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "inject/cuda/graph_transfers.h"

namespace gpuprof::cuda {

struct Executable {
  uint64_t scope;               // The scope of its nodes' definitions.
  std::vector<uint64_t> nodes;  // In the order in which their originals were created.
  // How many numbers a launch takes from each counter.
  std::vector<std::pair<TransferCounter, uint64_t>> transfers;
  bool has_conditions;
};

// Find takes no lock, since a launch calls it. CUDA forbids using one executable on two threads at
// once, so an entry cannot change under its reader. Put is for one thread at a time.
class Executables {
 public:
  Executable* Find(CUgraphExec handle) const {
    for (size_t probe = 0; probe < kMostProbes; ++probe) {
      const Slot& slot = slots_[IndexOf(handle, probe)];
      const CUgraphExec found = slot.handle.load(std::memory_order_acquire);
      if (found == handle) return slot.executable.load(std::memory_order_acquire);
      if (found == nullptr) break;
    }
    return nullptr;
  }

  // Replaces the handle's entry, with none if `executable` is null. False if there is no room.
  bool Put(CUgraphExec handle, std::unique_ptr<Executable> executable) {
    Slot* chosen = nullptr;
    for (size_t probe = 0; probe < kMostProbes; ++probe) {
      Slot& slot = slots_[IndexOf(handle, probe)];
      if (slot.handle == handle || (chosen == nullptr && slot.executable == nullptr))
        chosen = &slot;
      if (slot.handle == handle || slot.handle == nullptr) break;
    }
    if (chosen == nullptr) return false;
    chosen->handle = handle;
    delete chosen->executable.exchange(executable.release());
    return true;
  }

 private:
  static constexpr unsigned kSlotBits = 16;
  static constexpr size_t kMostProbes = 64;

  struct Slot {
    std::atomic<CUgraphExec> handle;
    std::atomic<Executable*> executable;
  };

  static size_t IndexOf(CUgraphExec handle, size_t probe) {
    const uint64_t hash = reinterpret_cast<uintptr_t>(handle) * 0x9E3779B97F4A7C15;
    return ((hash >> (64 - kSlotBits)) + probe) % (size_t{1} << kSlotBits);
  }

  Slot slots_[size_t{1} << kSlotBits] = {};
};

}  // namespace gpuprof::cuda
