#include "inject/session/per_thread.h"

namespace gpuprof {

size_t ClaimSourceStateIndex(const void* owner) {
  static constinit std::atomic<const void*> owners[ThreadSlot::kSourceStates]{};
  for (size_t index = 1; index < std::size(owners); ++index) {
    const void* found = nullptr;
    if (owners[index].compare_exchange_strong(found, owner) || found == owner) return index;
  }
  StoreNotice({"some events are missing: too many sources keep state for each thread"});
  return 0;
}

}  // namespace gpuprof
