#include "viewer-export/input/gprof/scratch_bytes.h"

#include <algorithm>
#include <mutex>
#include <string>

#include "viewer-export/base/spill_buffer.h"

namespace gpuprof {
namespace {

struct ScratchStore {
  std::mutex mutex;
  SpillBuffer blocks;
};

ScratchStore& TheScratchStore() {
  static ScratchStore store;
  return store;
}

class ToScratch final : public Output {
 public:
  explicit ToScratch(ScratchBytes& target) : target_(target) {}

 private:
  void Write(std::string_view bytes) override { target_.Append(bytes); }

  ScratchBytes& target_;
};

}  // namespace

void ScratchBytes::Append(std::string_view bytes) {
  if (bytes.empty()) return;
  ScratchStore& store = TheScratchStore();
  const std::lock_guard lock(store.mutex);
  blocks_.push_back({Size() + bytes.size(), store.blocks.Append(bytes.data(), bytes.size())});
}

void ScratchBytes::Read(uint64_t offset, char* bytes, size_t size) const {
  ScratchStore& store = TheScratchStore();
  const std::lock_guard lock(store.mutex);
  for (auto block = std::ranges::upper_bound(blocks_, offset, {}, &Block::end); size != 0;
       ++block) {
    const uint64_t start = block == blocks_.begin() ? 0 : block[-1].end;
    const size_t part = std::min<uint64_t>(size, block->end - offset);
    store.blocks.Read(block->place + (offset - start), bytes, part);
    offset += part;
    bytes += part;
    size -= part;
  }
}

template <typename Visit>
void ScratchBytes::ForEachBlock(Visit visit) const {
  std::string bytes;
  uint64_t start = 0;
  for (const Block& block : blocks_) {
    bytes.resize(block.end - start);
    Read(std::exchange(start, block.end), bytes.data(), bytes.size());
    visit(bytes);
  }
}

void ScratchBytes::CopyTo(Output& output) const {
  ForEachBlock([&](std::string_view bytes) { output << bytes; });
}

void ScratchBytes::Serialise(Archive& archive) {
  const size_t count = archive.Count(blocks_.size());
  if (!archive.IsReading()) return ForEachBlock([&](std::string& bytes) { archive(bytes); });
  blocks_.clear();
  std::string bytes;
  for (size_t i = 0; i < count; ++i) {
    archive(bytes);
    Append(bytes);
  }
}

std::unique_ptr<Output> ScratchBytes::AsOutput() { return std::make_unique<ToScratch>(*this); }

}  // namespace gpuprof
