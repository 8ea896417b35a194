#include "inject/python/fingerprints.h"

#include <atomic>

namespace gpuprof::python {
namespace {

using Destructor = void (*)(void* object);
constexpr uint32_t kTypeDestructor = 48;  // tp_dealloc

constinit std::atomic<Destructor> interpreters_destructor{nullptr};
constinit std::atomic<uint64_t> epoch{0};
// Which code objects are watched, by a hash of the address. Most code that is freed, such as
// eval's, was never in a stack of ours.
constinit std::atomic<bool> watched[1 << 15]{};

std::atomic<bool>& WatchOf(uint64_t code) {
  return watched[(code * 0x9E3779B97F4A7C15 >> 32) % std::size(watched)];
}

void DestroyCode(void* code) {
  std::atomic<bool>& watch = WatchOf(reinterpret_cast<uint64_t>(code));
  if (watch) {
    // Cleared first, so that a thread that sets it again has read an epoch that is about to end, or
    // the new one.
    watch = false;
    ++epoch;
  }
  interpreters_destructor.load()(code);
}

std::atomic_ref<Destructor> DestructorOfCode(const Layout& layout) {
  return std::atomic_ref(*reinterpret_cast<Destructor*>(layout.code_type + kTypeDestructor));
}

// Visits the frames that FrameReader::Read would, and some more.
template <typename Visit>
void ForEachFrame(const Layout& layout, uint64_t frame, Visit visit) {
  for (size_t steps = 0; frame != 0 && steps < 3 * kMaxFrames + 2; ++steps) {
    const uint8_t entry = layout.minor >= 11 ? Peek<uint8_t>(frame + layout.frame_entry) : 0;
    if (layout.minor >= 12 && entry >= kFirstOwnerOnCStack) {
      visit(0, frame);
    } else {
      visit(Peek(frame + layout.frame_code) & ~kReferenceTagBits,
            InstructionOf(layout, frame) ^ uint64_t{entry} << 56);
    }
    frame = Peek(frame + layout.frame_previous);
  }
}

}  // namespace

uint64_t FingerprintOfFrames(const Layout& layout, uint64_t frame) {
  // If another tool replaces our destructor, what we knew no longer matches.
  const Destructor destructor = DestructorOfCode(layout).load(std::memory_order_relaxed);
  uint64_t hash = MixWords(0, epoch, reinterpret_cast<uint64_t>(destructor));
  ForEachFrame(layout, frame,
               [&](uint64_t code, uint64_t place) { hash = MixWords(hash, code, place); });
  return hash;
}

bool WatchCode(const Layout& layout, uint64_t frame) {
  Destructor current = DestructorOfCode(layout);
  if (current != DestroyCode) {
    // Install our destructor only once: a later tool's destructor may call ours.
    Destructor none = nullptr;
    if (interpreters_destructor.compare_exchange_strong(none, current)) {
      DestructorOfCode(layout).compare_exchange_strong(current, DestroyCode);
    }
    return false;
  }
  ForEachFrame(layout, frame, [](uint64_t code, uint64_t /*place*/) {
    if (!WatchOf(code)) WatchOf(code) = true;
  });
  return true;
}

}  // namespace gpuprof::python
