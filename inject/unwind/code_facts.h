// What is known about addresses of code, in caches that all threads share. Async-signal-safe and
// lock-free. A miss takes microseconds, and may make system calls to probe memory.
#pragma once

#include "collector/format/spool_layout.h"
#include "inject/unwind/address_cache.h"
#include "inject/unwind/inferred_rule.h"
#include "inject/unwind/unwind_rule.h"

namespace gpuprof {

struct PlainInfo {
  format::StackFrame frame;
  PlainRule rule;  // Empty outside modules.
};

struct AddressInfo {
  format::StackFrame frame;  // These two are its PlainInfo.
  PlainRule plain_rule;
  UnwindRule rule;
  // Other code is a JIT's. No epoch tells when that is replaced, so facts about it may be stale.
  bool in_module;
};

struct CachedRule : InferredRule {
  uint64_t origin;  // The address that it was inferred for. It may serve those after it too.
};

// For one walk.
class CodeFacts {
 public:
  explicit CodeFacts(MemoryProbe& probe) : probe_(&probe) {}

  uint32_t Epoch() const { return epoch_; }

  // `is_running` says that this thread was interrupted there, so that the module is surely mapped.
  [[gnu::always_inline]] AddressInfo InfoAt(uint64_t address, bool is_running = false) {
    AddressInfo info;
    if (address_infos_.Find(address, epoch_, info)) [[likely]] {
      return info;
    }
    return Discover(address, is_running);
  }
  // The same, past the cache.
  AddressInfo Discover(uint64_t address, bool is_running = false);
  // Only from the cache. Returns false on a miss, or if the rule is not plain.
  [[gnu::always_inline]] bool FindPlain(uint64_t address, PlainInfo& info) const {
    return address_infos_.Find(address, epoch_, info) && !info.rule.IsEmpty();
  }

  // The first returns false on a miss, and the second goes past the cache.
  bool FindInferredRule(CodePlace place, CachedRule& rule) const;
  CachedRule Infer(CodePlace place, bool is_running);

  // Steps without tables that have passed their checks, which then need not be made again. `from`
  // is 0 for what holds whichever code returns to `return_address`.
  bool IsConfirmed(uint64_t from, uint64_t return_address) const;
  void Confirm(uint64_t from, uint64_t return_address) const;

  // Whether a function could return to `address`: it follows a call, or ends a signal handler.
  bool IsReturnAddress(uint64_t address);

 private:
  std::optional<UnwindRule> SignalRuleAt(uint64_t address);

  static inline constinit AddressCache<AddressInfo, 15> address_infos_{};

  MemoryProbe* probe_;
  uint32_t epoch_ = CodeEpoch::Current();
  size_t instructions_left_ = 96 << 10;  // Bounds the time of one walk.
};

}  // namespace gpuprof
