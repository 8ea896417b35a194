#include "inject/python/fingerprints.h"

#include "inject/python/freed_code.h"

namespace gpuprof::python {
namespace {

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
  uint64_t hash = EpochOfWatchedCode(layout);
  ForEachFrame(layout, frame,
               [&](uint64_t code, uint64_t place) { hash = MixWords(hash, code, place); });
  return hash;
}

bool WatchCode(const Layout& layout, uint64_t frame) {
  if (!NoticesFreedCode(layout)) return false;
  ForEachFrame(layout, frame, [](uint64_t code, uint64_t /*place*/) { WatchCodeAt(code); });
  return true;
}

}  // namespace gpuprof::python
