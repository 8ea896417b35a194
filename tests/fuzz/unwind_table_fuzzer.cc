// Takes two bytes as an address, and the rest as a module's .eh_frame_hdr and .eh_frame, for both
// stages of the unwinder. Then takes the same bytes as code without tables.
#include <sys/mman.h>

#include <cstdlib>
#include <cstring>

#include "inject/unwind/inferred_rule.h"
#include "inject/unwind/libunwind_step.h"

namespace gpuprof {
namespace {

constexpr size_t kMostBytes = 64 << 10;

// Returns the end of some readable pages. All else that 32-bit offsets reach is unreadable.
char* MapBetweenGuards() {
  constexpr size_t kGuard = size_t{8} << 30;
  auto* all = static_cast<char*>(mmap(nullptr, 2 * kGuard + kMostBytes, PROT_NONE,
                                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  if (all == MAP_FAILED || mprotect(all + kGuard, kMostBytes, PROT_READ | PROT_WRITE) != 0) abort();
  return all + kGuard + kMostBytes;
}

// A walk uses a base as an index into the saved registers, with no check of its own.
bool HasValidBase(Formula formula, bool may_use_anchor) {
  return formula.base < arch::kProgramCounter ||
         (may_use_anchor && formula.base == Formula::kAnchor);
}

void CheckBases(const UnwindRule& rule) {
  if (rule.has_anchor && !HasValidBase(rule.anchor, false)) abort();
  if (!HasValidBase(rule.sp, rule.has_anchor) || !HasValidBase(rule.pc, rule.has_anchor)) abort();
}

}  // namespace
}  // namespace gpuprof

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace gpuprof;
  static char* const end = (StartLibunwind(), MapBetweenGuards());
  uint16_t offset = 0;
  if (size < sizeof offset || size > kMostBytes) return -1;
  std::memcpy(&offset, data, sizeof offset);
  std::memcpy(end - size, data, size);
  const auto header = reinterpret_cast<uint64_t>(end - size) + sizeof offset;

  StackReader stack(0, {});
  const CodeModule module{.eh_frame_header = header};
  const UnwindRule rule = DeriveUnwindRule(header + offset, module, stack.probe);
  CheckBases(rule);
  if (!HasValidBase(rule.fp, rule.has_anchor)) abort();

  RegisterPlaces registers;
  registers.fill({RegisterPlace::kValue, header});
  if (StepWithLibunwind(header + offset, module, registers, stack) &&
      registers[arch::kStackPointer].kind != RegisterPlace::kValue) {
    abort();
  }

  size_t budget = 200;
  const InferredRule inferred = InferRule({header, 0, offset % 2 != 0}, stack.probe, budget);
  CheckBases(inferred.rule);
  const auto check_saved = [&](Formula formula) {
    if (formula.base != InferredRule::kLost && !HasValidBase(formula, inferred.rule.has_anchor))
      abort();
  };
  check_saved(inferred.rule.fp);
  std::ranges::for_each(inferred.callee_saved, check_saved);
  if (ReachOfRule(inferred, header, header + size, stack.probe) > header + size) abort();
  std::memset(end - size, 0, size);
  return 0;
}
