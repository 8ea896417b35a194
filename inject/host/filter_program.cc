// Classic BPF jumps only forwards. So one pass over the instructions finds those that can be
// reached, and the accumulator at each, if all ways there agree on it. The other registers count as
// unknown.
#include "inject/host/filter_program.h"

#include <linux/seccomp.h>

#include <cstddef>
#include <optional>

#include "collector/arch/arch.h"

namespace gpuprof {
namespace {

using Value = std::optional<uint32_t>;

struct Arrival {
  uint32_t accumulator;
  bool is_reached, is_known;
};

Value AccumulatorAfter(const sock_filter& instruction, Value accumulator, long call) {
  switch (instruction.code) {
    case BPF_LD | BPF_W | BPF_ABS:
      if (instruction.k == offsetof(seccomp_data, nr)) return call;
      return instruction.k == offsetof(seccomp_data, arch) ? Value(arch::kAuditArch) : Value();
    case BPF_LD | BPF_IMM:
      return instruction.k;
    case BPF_ALU | BPF_AND | BPF_K:
      return accumulator ? Value(*accumulator & instruction.k) : Value();
    case BPF_ST:
    case BPF_STX:
    case BPF_MISC | BPF_TAX:
      return accumulator;
    default:
      return BPF_CLASS(instruction.code) == BPF_LDX ? accumulator : Value();
  }
}

std::optional<bool> IsTaken(const sock_filter& jump, Value accumulator) {
  if (!accumulator || BPF_SRC(jump.code) != BPF_K) return std::nullopt;
  if (BPF_OP(jump.code) == BPF_JEQ) return *accumulator == jump.k;
  if (BPF_OP(jump.code) == BPF_JGT) return *accumulator > jump.k;
  if (BPF_OP(jump.code) == BPF_JGE) return *accumulator >= jump.k;
  return (*accumulator & jump.k) != 0;
}

Treatment TreatmentOf(Value result) {
  constexpr uint32_t kAction = 0xFFFF0000, kNotifiesSupervisor = 0x7FC00000;
  if (!result) return Treatment::kMayKill;
  switch (*result & kAction) {
    case SECCOMP_RET_ALLOW:
    case SECCOMP_RET_LOG:
    case SECCOMP_RET_TRACE:
    case kNotifiesSupervisor:
      return Treatment::kAllowed;
    case SECCOMP_RET_ERRNO:
      return Treatment::kAlwaysFails;
    default:
      return Treatment::kMayKill;
  }
}

}  // namespace

Treatment TreatmentBy(std::span<const sock_filter> filter, long call) {
  Arrival arrivals[BPF_MAXINSNS];
  filter = filter.first(std::min(filter.size(), std::size(arrivals)));
  std::fill_n(arrivals, filter.size(), Arrival{});
  const auto arrive = [&](uint64_t index, Value accumulator) {
    if (index >= filter.size()) return;  // The kernel refuses such a filter.
    Arrival& arrival = arrivals[index];
    const bool agrees =
        !arrival.is_reached || (arrival.is_known && accumulator == arrival.accumulator);
    arrival = {accumulator.value_or(0), true, accumulator && agrees};
  };

  Treatment treatment = Treatment::kAlwaysFails;
  arrive(0, 0);
  for (size_t i = 0; i < filter.size(); ++i) {
    if (!arrivals[i].is_reached) continue;
    const sock_filter& instruction = filter[i];
    const Value accumulator = arrivals[i].is_known ? Value(arrivals[i].accumulator) : Value();
    if (BPF_CLASS(instruction.code) == BPF_RET) {
      const Treatment here =
          TreatmentOf(BPF_RVAL(instruction.code) == BPF_K ? instruction.k : accumulator);
      if (here == Treatment::kMayKill) return here;
      if (here == Treatment::kAllowed) treatment = here;
    } else if (instruction.code == (BPF_JMP | BPF_JA)) {
      arrive(i + 1 + instruction.k, accumulator);
    } else if (BPF_CLASS(instruction.code) == BPF_JMP) {
      const std::optional<bool> taken = IsTaken(instruction, accumulator);
      if (taken != false) arrive(i + 1 + instruction.jt, accumulator);
      if (taken != true) arrive(i + 1 + instruction.jf, accumulator);
    } else {
      arrive(i + 1, AccumulatorAfter(instruction, accumulator, call));
    }
  }
  return treatment;
}

}  // namespace gpuprof
