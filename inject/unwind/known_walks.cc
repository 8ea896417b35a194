#include "inject/unwind/known_walks.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <new>

#include "collector/base/system.h"

namespace gpuprof {
namespace {

constexpr size_t kBytesPerBranch = 256;

constexpr auto kHasChanged = [](const ReadSet::Word& word) {
  return WordAt(word.address) != word.value;
};

}  // namespace

KnownWalks* KnownWalks::Create(size_t bytes) {
  const size_t branch_count = std::bit_ceil(bytes / kBytesPerBranch);
  void* memory = MapMemory(sizeof(KnownWalks) + branch_count * sizeof(Branch) + bytes);
  if (memory == nullptr) return nullptr;
  auto* branches = reinterpret_cast<Branch*>(static_cast<KnownWalks*>(memory) + 1);
  auto* room = reinterpret_cast<ReadSet::Word*>(branches + branch_count);
  return new (memory) KnownWalks({branches, branch_count}, {room, bytes / sizeof *room});
}

inline KnownWalks::Branch& KnownWalks::SlotOf(Divergence divergence) {
  const uint64_t mixed =
      divergence.value + (uint64_t{divergence.from} << 20) + (uint64_t{divergence.index} << 10);
  for (size_t i = mixed * 0x9E3779B97F4A7C15 >> 40;; ++i) {
    Branch& branch = branches_[i & (branches_.size() - 1)];
    if (branch.to == 0 || branch.divergence == divergence) return branch;
  }
}

inline std::span<const ReadSet::Word> KnownWalks::WordsOf(uint32_t walk) const {
  return room_.subspan(walk + 1, room_[walk].address);
}

uint64_t KnownWalks::Find(uint64_t sp, Validity validity) {
  if (validity != validity_) [[unlikely]] {
    Forget();
    validity_ = validity;
  }
  Divergence divergence{.value = sp};
  for (uint32_t index = 0;; ++index) {
    const uint32_t walk = SlotOf(divergence).to;
    if (walk == 0) {
      missing_ = divergence;
      return 0;
    }
    const auto words = WordsOf(walk);
    index = std::find_if(words.begin() + index, words.end(), kHasChanged) - words.begin();
    if (index == words.size()) return room_[walk].value;
    divergence = {walk, index, WordAt(words[index].address)};
  }
}

void KnownWalks::Add(uint64_t result) {
  if (!read_set_.IsComplete()) return;
  const auto words = read_set_.Words();
  const size_t size = 1 + words.size();
  if (used_ + size > room_.size() || 2 * walk_count_ >= branches_.size()) return Forget();
  // Find skips the words that led it to a walk, so the new walk must begin with those same words.
  if (missing_.from != 0) {
    const auto shared = WordsOf(missing_.from).first(missing_.index + 1);
    if (words.size() < shared.size() ||
        !std::equal(shared.begin(), shared.end() - 1, words.begin()) ||
        words[missing_.index] != ReadSet::Word{shared.back().address, missing_.value}) {
      return;
    }
  }
  room_[used_] = {words.size(), result};
  std::ranges::copy(words, room_.begin() + used_ + 1);
  SlotOf(missing_) = {missing_, static_cast<uint32_t>(used_)};
  used_ += size;
  ++walk_count_;
}

void KnownWalks::Forget() {
  if (walk_count_ != 0) std::memset(branches_.data(), 0, branches_.size_bytes());
  used_ = 1;
  walk_count_ = 0;
}

}  // namespace gpuprof
