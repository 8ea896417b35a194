// The results of a thread's earlier walks of its own stack, so that they need not be made again.
//
// A walk depends only on where it starts and on the words that it reads: its *read set*. If those
// words are as they were, so is its result. Comparing them takes a tenth of a walk's time, since no
// load waits for another. Walks that start at the same sp form a tree: where a word differs, its
// value selects the next walk to compare with.
#pragma once

#include <array>
#include <span>

#include "collector/format/framing.h"

namespace gpuprof {

// Other frames' variables are none of a sanitizer's business.
[[gnu::no_sanitize_address]] inline uint64_t WordAt(uint64_t address) {
  using Unaligned [[gnu::aligned(1), gnu::may_alias]] = uint64_t;
  return *reinterpret_cast<const Unaligned*>(address);
}

// The words of the stack that a walk's result depends on, in the order in which it used them.
class ReadSet {
 public:
  struct Word {
    uint64_t address, value;
    bool operator==(const Word&) const = default;
  };

  void Reset() { count_ = 0; }
  void Add(uint64_t address) {
    if (count_ < words_.size()) words_[count_] = {address, WordAt(address)};
    ++count_;
  }
  // Marks the result as depending on more than these words, so that it is not kept.
  void Invalidate() { count_ = words_.size() + 1; }
  // Together these take back the words of a step that is tried again.
  size_t Size() const { return count_; }
  void Truncate(size_t size) { count_ = size; }
  bool IsComplete() const { return count_ <= words_.size(); }
  std::span<const Word> Words() const { return {words_.data(), count_}; }

 private:
  size_t count_;
  std::array<Word, 2 * format::kMaxStackDepth> words_;
};

// For one thread at a time. Async-signal-safe, but not reentrant.
class KnownWalks {
 public:
  // All known walks are stale once this changes.
  struct Validity {
    uint32_t code_epoch;
    uint64_t stack_top;
    bool operator==(const Validity&) const = default;
  };

  // The object is never freed, and forgets everything when it is full. Returns null if out of
  // memory.
  static KnownWalks* Create(size_t bytes);

  // Everything from `sp` to the stack's top must be mapped. Returns 0 for an unknown walk.
  uint64_t Find(uint64_t sp, Validity validity);

  // After a Find that failed, the walk fills this read set, and then Add keeps its result.
  ReadSet& NewReadSet() {
    read_set_.Reset();
    return read_set_;
  }
  void Add(uint64_t result);

 private:
  // Where a stack departs from a known walk: word `index` of walk `from` has this other value. At
  // the root of the tree, `from` is 0 and the value is sp.
  struct Divergence {
    uint32_t from, index;
    uint64_t value;
    bool operator==(const Divergence&) const = default;
  };
  struct Branch {
    Divergence divergence;
    uint32_t to;  // The walk to try next, or 0 in an empty slot.
  };

  KnownWalks(std::span<Branch> branches, std::span<ReadSet::Word> room)
      : branches_(branches), room_(room) {}
  Branch& SlotOf(Divergence divergence);
  std::span<const ReadSet::Word> WordsOf(uint32_t walk) const;
  void Forget();

  const std::span<Branch> branches_;  // A hash table.
  // For each walk, its number of words and its result, and then those words.
  const std::span<ReadSet::Word> room_;
  size_t used_ = 1, walk_count_ = 0;
  Validity validity_{};
  Divergence missing_{};  // Where the latest Find gave up.
  ReadSet read_set_;
};

}  // namespace gpuprof
