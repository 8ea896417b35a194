// Infers rules for the instructions of real libraries, and compares them with their compiler's
// tables.
#include "inject/unwind/inferred_rule.h"

#include <dlfcn.h>
#include <gtest/gtest.h>

#include <span>

#include "inject/unwind/instruction.h"
#include "inject/unwind/unwind_table.h"

namespace gpuprof {
namespace {

struct Agreement {
  size_t right = 0, wrong = 0, without_rule = 0;
};

// Takes each function up to its first jump or return, since what follows may be padding.
Agreement CompareWithTables(const void* some_function) {
  StartModules();
  MemoryProbe probe;
  const CodeModule module =
      FindModule(reinterpret_cast<uint64_t>(some_function), 0, probe).value_or(CodeModule{});
  const SearchTable table = SearchTableOf(module, probe);
  Agreement agreement;
  const std::span entries(reinterpret_cast<const SearchTable::Entry*>(table.start), table.count);
  for (size_t i = 0; i + 1 < entries.size(); ++i) {
    const uint64_t start = module.eh_frame_header + entries[i].initial_location;
    // A function's cold part begins inside its frame, and mostly ends the program or throws.
    const Formula first_sp = DeriveUnwindRule(start, module, probe).sp;
    if (first_sp.base != arch::kStackPointer || first_sp.offset > 8) continue;
    for (uint64_t pc = start; pc < module.eh_frame_header + entries[i + 1].initial_location;) {
      const UnwindRule known = DeriveUnwindRule(pc, module, probe);
      const Instruction instruction = DecodeInstruction(reinterpret_cast<const uint8_t*>(pc));
      if (known.kind != UnwindRule::kCall) break;
      if (pc / 4 % 4 == 0 && !known.needs_libunwind && known.sp.base == arch::kStackPointer) {
        size_t budget = 48 << 10;
        const uint64_t aligned_sp = -static_cast<uint64_t>(known.sp.offset);
        const UnwindRule rule = InferRule({pc, aligned_sp, false}, probe, budget).rule;
        if (rule.kind == UnwindRule::kNoTable) {
          ++agreement.without_rule;
        } else if (rule.sp.base == arch::kStackPointer) {
          ++(rule.sp.offset == known.sp.offset ? agreement.right : agreement.wrong);
        }
      }
      if (instruction.flow != Instruction::kNext && instruction.flow != Instruction::kBranch &&
          instruction.flow != Instruction::kCall) {
        break;
      }
      pc += instruction.size;
    }
  }
  return agreement;
}

// A walk catches most of the few that are wrong, since they lead to no return address.
TEST(InferredRule, AgreesWithTheTablesOfLibcAndLibstdcxx) {
  for (const char* name : {"qsort", "_ZSt9terminatev"}) {
    const Agreement agreement = CompareWithTables(dlsym(RTLD_DEFAULT, name));
    EXPECT_GT(agreement.right, 10'000) << name;
    EXPECT_LT(agreement.wrong, agreement.right / 200) << name;
    EXPECT_LT(agreement.without_rule, agreement.right / 20) << name;
  }
}

}  // namespace
}  // namespace gpuprof
