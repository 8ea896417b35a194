// A thread's previous walk, so that the next one can stop where it reaches a part of the stack that
// has not changed. Unlike known_walks.h it serves stacks whose inner frames are never the same
// twice.
//
// A step depends on its frame's address, sp and fp, and on up to three words of the stack. If a new
// walk comes to a frame with the same three registers, and the words of all steps from there are as
// they were, then so is the rest. Comparing them is quick, since no load waits for another.
#pragma once

#include <algorithm>
#include <array>
#include <cstring>
#include <span>
#include <utility>

#include "collector/base/mix.h"
#include "collector/format/spool_layout.h"
#include "inject/unwind/known_walks.h"

namespace gpuprof {

// For one thread at a time. Async-signal-safe, but not reentrant.
class LastWalk {
 public:
  struct Step {
    uint64_t address, sp, fp;
    format::StackFrame frame;
    uint64_t hash_of_words;
    std::array<uint32_t, 3> words;  // Their distances above sp.
    uint8_t word_count;
    bool is_inferred;

    uint64_t HashWords() const {
      uint64_t hash = 0;
      for (size_t i = 0; i < word_count; ++i) hash = MixWords(hash, WordAt(sp + words[i]), 0);
      return hash;
    }
  };

  void Begin(KnownWalks::Validity validity) {
    if (validity != validity_ || validity.code_epoch == 0) kept_ = 0;
    validity_ = validity;
    fresh_ = 0;
    is_checked_ = false;
  }

  // The steps from this frame on, outermost first, or none if they must be made again. Everything
  // from `sp` to the stack's top must be mapped.
  std::span<const Step> Find(uint64_t address, uint64_t sp, uint64_t fp) {
    while (kept_ > 0 && steps_[kept_ - 1].sp < sp) --kept_;
    if (kept_ == 0) return {};
    const Step& step = steps_[kept_ - 1];
    if (step.sp != sp || step.address != address || step.fp != fp) return {};
    if (!std::exchange(is_checked_, true)) {
      size_t same = 0;
      while (same < kept_ && steps_[same].HashWords() == steps_[same].hash_of_words) ++same;
      if (std::exchange(kept_, same) != same) return {};
    }
    return {steps_.data(), kept_};
  }

  // Adds the next step outwards.
  void Add(Step step) {
    step.hash_of_words = step.HashWords();
    ++fresh_;
    kept_ = std::min(kept_, steps_.size() - fresh_);
    steps_[steps_.size() - fresh_] = step;
  }

  // For a step that depends on more than a Step holds. No later walk can join this one inside it.
  void AddUnrepeatable() { fresh_ = 0; }

  enum class Ending : uint8_t { kAtRoot, kJoined, kCutShort };
  void End(Ending ending) {
    if (ending != Ending::kJoined) kept_ = 0;
    if (ending == Ending::kCutShort) return;
    std::memmove(steps_.data() + kept_, steps_.data() + steps_.size() - fresh_,
                 fresh_ * sizeof(Step));
    kept_ += fresh_;
  }

 private:
  KnownWalks::Validity validity_{};
  size_t kept_ = 0, fresh_ = 0;
  bool is_checked_ = false;
  // Both runs are outermost first: the previous walk's at the front, and this one's at the back.
  std::array<Step, format::kMaxStackDepth> steps_;
};

}  // namespace gpuprof
