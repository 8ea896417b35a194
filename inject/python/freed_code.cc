#include "inject/python/freed_code.h"

#include "collector/base/mix.h"

namespace gpuprof::python {
namespace {

using Destructor = void (*)(void* object);
constexpr uint32_t kTypeDestructor = 48;  // tp_dealloc

constinit std::atomic<Destructor> interpreters_destructor{nullptr};
constinit std::atomic<uint64_t> epoch{0};
// Which code objects are watched, by a hash of the address. Most code that is freed, such as
// eval's, was never in a stack of ours.
constinit std::atomic<bool> watched[1 << 15]{};

std::atomic<bool>& WatchOf(uint64_t code) { return watched[HashOfCode(code) % std::size(watched)]; }

void DestroyCode(void* code) {
  ++freed_code_counts[HashOfCode(AddressOf(code)) % std::size(freed_code_counts)];
  std::atomic<bool>& watch = WatchOf(AddressOf(code));
  if (watch) {
    // Cleared first, so that a thread that sets it again has read an epoch that is about to end, or
    // the new one.
    watch = false;
    ++epoch;
  }
  interpreters_destructor.load()(code);
}

std::atomic_ref<Destructor> DestructorOfCode(const Layout& layout) {
  return std::atomic_ref(
      *reinterpret_cast<Destructor*>(layout.code_type + layout.InObject(kTypeDestructor)));
}

}  // namespace

bool NoticesFreedCode(const Layout& layout) {
  Destructor current = DestructorOfCode(layout);
  if (current == DestroyCode) return true;
  // Install our destructor only once: a later tool's destructor may call ours.
  Destructor none = nullptr;
  if (interpreters_destructor.compare_exchange_strong(none, current)) {
    DestructorOfCode(layout).compare_exchange_strong(current, DestroyCode);
  }
  return false;
}

uint64_t EpochOfWatchedCode(const Layout& layout) {
  const Destructor destructor = DestructorOfCode(layout).load(std::memory_order_relaxed);
  return MixWords(0, epoch, reinterpret_cast<uint64_t>(destructor));
}

void WatchCodeAt(uint64_t code) {
  if (!WatchOf(code)) WatchOf(code) = true;
}

}  // namespace gpuprof::python
