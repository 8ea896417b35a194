#include "inject/python/freed_code.h"

#include "collector/base/mix.h"
#include "inject/python/slots.h"

namespace gpuprof::python {
namespace {

using Destructor = void (*)(void* object);

constinit WrappedSlot<void(void*)> destroy_code;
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
  destroy_code(code);
}

uint64_t SlotOfDestructor(const Layout& layout) {
  return layout.code_type + layout.InObject(kTypeDestructor);
}

Destructor DestructorOfCode(const Layout& layout) {
  return std::atomic_ref(*reinterpret_cast<Destructor*>(SlotOfDestructor(layout))).load();
}

}  // namespace

bool NoticesFreedCode(const Layout& layout) {
  if (DestructorOfCode(layout) == DestroyCode) return true;
  destroy_code.Wrap(SlotOfDestructor(layout), DestroyCode);
  return false;
}

uint64_t EpochOfWatchedCode(const Layout& layout) {
  return MixWords(0, epoch, reinterpret_cast<uint64_t>(DestructorOfCode(layout)));
}

void WatchCodeAt(uint64_t code) {
  if (!WatchOf(code)) WatchOf(code) = true;
}

}  // namespace gpuprof::python
