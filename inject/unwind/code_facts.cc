#include "inject/unwind/code_facts.h"

#include <sys/auxv.h>

#include <algorithm>

#include "collector/base/mix.h"
#include "inject/unwind/fibres.h"

namespace gpuprof {
namespace {

constinit AddressCache<CachedRule, 13> inferred_rules{};

// An unrolled kernel has too many addresses to learn one by one, so a rule is also kept for each
// block of code that it reaches.
constexpr uint64_t kBlockBytes = 256, kLongestReach = 16 * kBlockBytes;
struct BlockRule {
  CachedRule rule;
  uint64_t end;
};
constinit AddressCache<BlockRule, 13> block_rules{};

// A set of fingerprints, in which each may displace another.
constinit std::atomic<uint64_t> confirmed_steps[1 << 15];

std::atomic<uint64_t>& SlotOfStep(uint64_t fingerprint) {
  return confirmed_steps[fingerprint % std::size(confirmed_steps)];
}

uint64_t KeyOf(CodePlace place) { return place.pc - (place.follows_call ? 1 : 0); }

}  // namespace

AddressInfo CodeFacts::Discover(uint64_t address, bool is_running) {
  AddressInfo info{.frame = address & format::kAddressMask};
  const std::optional<CodeModule> module = FindModule(address, epoch_, *probe_);
  // Most samples of a large program are at an address that is new, and must not pay for probes.
  if (module && is_running) probe_->Trust(module->tables_start, module->tables_end);
  const bool may_end_signal =
      arch::kSignalReturn && (!module || !is_running || module->bias == getauxval(AT_SYSINFO_EHDR));
  const std::optional<UnwindRule> signal_rule =
      may_end_signal ? SignalRuleAt(address) : std::nullopt;
  info.in_module = module || signal_rule;
  if (signal_rule) {
    info.rule = *signal_rule;
  } else if (fibre_root.Contains(address)) {
    info.rule = {.kind = UnwindRule::kOutermost};
  } else if (module) {
    info.rule = DeriveUnwindRule(address, *module, *probe_);
  }
  info.plain_rule = PlainRule::Of(info.rule);
  if (module && module->reference != 0) {
    info.frame = module->reference << format::kAddressBits | (address - module->bias);
  }
  address_infos_.Insert(address, epoch_, info);
  return info;
}

// Returns a rule if `address` is at the signal trampoline, which handlers return to, or just
// before it.
std::optional<UnwindRule> CodeFacts::SignalRuleAt(uint64_t address) {
  uint64_t code = 0;
  if (!arch::kSignalReturn || !probe_->Read(format::RoundUp(address, 4), code) ||
      code != arch::kSignalReturn->code) {
    return std::nullopt;
  }
  return UnwindRule{.kind = UnwindRule::kSignal,
                    .sp = {arch::kSignalReturn->sp, arch::kStackPointer, true},
                    .fp = {arch::kSignalReturn->fp, arch::kStackPointer, true},
                    .pc = {arch::kSignalReturn->pc, arch::kStackPointer, true}};
}

bool CodeFacts::FindInferredRule(CodePlace place, CachedRule& rule) const {
  if (inferred_rules.Find(KeyOf(place), epoch_, rule)) return true;
  BlockRule block;
  if (place.follows_call || !block_rules.Find(place.pc / kBlockBytes, epoch_, block) ||
      place.pc < block.rule.origin || place.pc >= block.end) {
    return false;
  }
  rule = block.rule;
  return true;
}

CachedRule CodeFacts::Infer(CodePlace place, bool is_running) {
  const auto module = is_running ? FindModule(place.pc, epoch_, *probe_) : std::nullopt;
  if (module && module->code_is_readable) probe_->Trust(module->code_start, module->code_end);
  constexpr size_t kMostForOneRule = 48 << 10;
  const size_t granted = std::min(instructions_left_, kMostForOneRule);
  size_t budget = granted;
  const CachedRule rule{InferRule(place, *probe_, budget), place.pc};
  instructions_left_ -= granted - budget;
  // A search that this walk had to cut short may succeed in the next.
  if (budget != 0 || granted == kMostForOneRule) inferred_rules.Insert(KeyOf(place), epoch_, rule);
  if (place.follows_call || rule.rule.kind == UnwindRule::kNoTable) return rule;
  const uint64_t end = ReachOfRule(rule, place.pc, place.pc + kLongestReach, *probe_);
  for (uint64_t block = place.pc / kBlockBytes; block * kBlockBytes < end; ++block) {
    block_rules.Insert(block, epoch_, {rule, end});
  }
  return rule;
}

bool CodeFacts::IsConfirmed(uint64_t from, uint64_t return_address) const {
  const uint64_t fingerprint = MixWords(uint64_t{epoch_} << 48, from, return_address);
  return epoch_ != 0 && SlotOfStep(fingerprint).load(std::memory_order_relaxed) == fingerprint;
}

void CodeFacts::Confirm(uint64_t from, uint64_t return_address) const {
  const uint64_t fingerprint = MixWords(uint64_t{epoch_} << 48, from, return_address);
  SlotOfStep(fingerprint).store(fingerprint, std::memory_order_relaxed);
}

bool CodeFacts::IsReturnAddress(uint64_t address) {
  if (IsConfirmed(0, address)) return true;
  arch::CallSite site;
  if (!probe_->Read(address - sizeof site, site)) return false;
  const std::optional<int32_t> offset = site.DirectTarget();
  const bool is_one = (offset && probe_->IsReadable(address + *offset, 1)) || site.IsIndirect() ||
                      InfoAt(address - 1).rule.kind == UnwindRule::kSignal;
  if (is_one) Confirm(0, address);
  return is_one;
}

}  // namespace gpuprof
