// A preload that runs our unwinder on a program's samples, and checks each inferred caller against
// a truth that owes nothing to it. At exit it prints the counts. CHECK_BY chooses the truth:
//
// `tables`: our unwinder is denied the tables of all modules but glibc's, so that it infers nearly
//   every step. libgcc's unwinder keeps them.
// `stepping`: for an innermost frame that really has no tables, the processor runs one instruction
//   at a time until that frame returns. x86-64 only, and for one thread.
// `nothing`: only times the walks.
#include <execinfo.h>
#include <link.h>
#include <pthread.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string_view>

#include "collector/base/clock.h"
#include "inject/unwind/address_cache.h"
#include "inject/unwind/last_walk.h"
#include "inject/unwind/modules.h"
#include "inject/unwind/unwinder.h"

namespace gpuprof {
namespace {

constexpr greg_t kTrapFlag = 0x100;
constexpr long kMostSteps = 1'500;

bool by_stepping = false, by_tables = false;
long samples = 0, walk_ns = 0, broken = 0, right = 0, wrong = 0, unfinished = 0;
StackBounds bounds;
StackBuffer buffer;
LastWalk last_walk;

// Of the frame that is being stepped through.
struct {
  format::StackFrame expected;
  uint64_t sampled_pc, pc, sp;
  long depth, steps;
} stepping;

// As a walk gives the frame that returns to `address`.
format::StackFrame FrameOf(uint64_t address) {
  MemoryProbe probe;
  const auto module = FindModule(address - 1, CodeEpoch::Current(), probe);
  if (!module) return address - 1;
  return module->reference << format::kAddressBits | (address - 1 - module->bias);
}

void Judge(bool is_right, uint64_t pc) {
  ++(is_right ? right : wrong);
  if (is_right) return;
  Dl_info info{};
  dladdr(reinterpret_cast<void*>(pc), &info);
  fprintf(stderr, "wrong caller of %s+%#lx\n", info.dli_fname != nullptr ? info.dli_fname : "",
          pc - reinterpret_cast<uint64_t>(info.dli_fbase));
}

void CompareWithLibgcc(std::span<const format::StackFrame> ours, uint64_t pc) {
  void* addresses[format::kMaxStackDepth];
  const std::span all(addresses, backtrace(addresses, std::size(addresses)));
  auto theirs = std::ranges::find(all, reinterpret_cast<void*>(pc));
  for (size_t i = 1; i < ours.size() && all.end() - theirs > 1; ++i, ++theirs) {
    const bool is_inferred = ours[i] == format::kInferredStepFrame;
    if (is_inferred) ++i;
    if (ours[i] <= format::kUnwindFailedFrame) {
      // The program's entry point has lost its table too, so the last step is never borne out.
      if (ours[i] == format::kUnwindFailedFrame && all.end() - theirs > 4) ++broken;
      return;
    }
    const bool is_right = ours[i] == FrameOf(reinterpret_cast<uint64_t>(theirs[1]));
    if (is_inferred) Judge(is_right, reinterpret_cast<uint64_t>(*theirs));
    if (!is_right) return;
  }
}

void OnSample(int /*signal*/, siginfo_t* /*info*/, void* argument) {
  auto& context = *static_cast<ucontext_t*>(argument);
  greg_t* registers = context.uc_mcontext.gregs;
  const auto pc = static_cast<uint64_t>(registers[REG_RIP]);
  const auto sp = static_cast<uint64_t>(registers[REG_RSP]);
  if ((registers[REG_EFL] & kTrapFlag) != 0 || sp < bounds.low || sp >= bounds.high) return;
  const ErrnoGuard errno_guard;
  const uint64_t began = MonotonicNs();
  const auto ours = UnwindFromSignal(context, bounds, buffer, nullptr, &last_walk);
  walk_ns += static_cast<long>(MonotonicNs() - began);
  ++samples;
  if (by_tables) return CompareWithLibgcc(ours, pc);
  if (ours.back() == format::kUnwindFailedFrame) ++broken;
  if (!by_stepping || ours.size() < 3 || ours[1] != format::kInferredStepFrame) return;
  stepping = {.expected = ours[2], .sampled_pc = pc, .pc = pc, .sp = sp};
  registers[REG_EFL] |= kTrapFlag;
}

void OnStep(int /*signal*/, siginfo_t* /*info*/, void* argument) {
  greg_t* registers = static_cast<ucontext_t*>(argument)->uc_mcontext.gregs;
  const auto pc = static_cast<uint64_t>(registers[REG_RIP]);
  const auto sp = static_cast<uint64_t>(registers[REG_RSP]);
  const auto* last = reinterpret_cast<const uint8_t*>(stepping.pc);
  constexpr uint64_t kLongestInstruction = 15;
  const bool has_returned = last[last[0] == 0xF3 ? 1 : 0] == 0xC3;
  const bool has_called = sp == stepping.sp - 8 && WordAt(sp) != pc &&
                          WordAt(sp) - stepping.pc - 1 < kLongestInstruction;
  stepping.depth += (has_called ? 1 : 0) - (has_returned ? 1 : 0);
  stepping.pc = pc;
  stepping.sp = sp;
  if (stepping.depth < 0) {
    Judge(FrameOf(pc) == stepping.expected, stepping.sampled_pc);
  } else if (++stepping.steps == kMostSteps) {
    ++unfinished;
  } else {
    return;
  }
  registers[REG_EFL] &= ~kTrapFlag;
}

// The loader has already told libgcc where each module's tables are.
int HideTables(dl_phdr_info* module, size_t /*size*/, void* /*unused*/) {
  const std::string_view name = module->dlpi_name;
  for (const std::string_view kept : {"/libc.so", "/ld-linux", "vdso", "check_inference"}) {
    if (name.find(kept) != std::string_view::npos) return 0;
  }
  FILE* memory = fopen("/proc/self/mem", "r+");  // It can write to pages that are read-only.
  for (const Elf64_Phdr& segment : std::span(module->dlpi_phdr, module->dlpi_phnum)) {
    if (segment.p_type != PT_GNU_EH_FRAME) continue;
    constexpr uint32_t kIgnored = PT_NULL;
    if (pwrite(fileno(memory), &kIgnored, 4, reinterpret_cast<off_t>(&segment.p_type)) != 4)
      abort();
  }
  fclose(memory);
  return 0;
}

void Handle(int number, void (*handler)(int, siginfo_t*, void*)) {
  struct sigaction action{};
  action.sa_sigaction = handler;
  action.sa_flags = SA_SIGINFO | SA_RESTART | SA_ONSTACK;
  sigfillset(&action.sa_mask);
  sigaction(number, &action, nullptr);
}

}  // namespace

// A program that loads libraries late calls this again once it has.
extern "C" [[gnu::constructor, gnu::visibility("default")]] void StartCheckingInference() {
  const char* method = getenv("CHECK_BY");
  if (method == nullptr) abort();
  by_stepping = std::string_view(method) == "stepping";
  by_tables = std::string_view(method) == "tables";
  const SignalBlock block(kAllSignals);
  void* unused = nullptr;
  backtrace(&unused, 1);  // Loads libgcc.
  if (by_tables) dl_iterate_phdr(HideTables, nullptr);
  StartUnwinder();
  CodeEpoch::BeginUnload();
  CodeEpoch::EndUnload();
  samples = walk_ns = broken = right = wrong = unfinished = 0;

  pthread_attr_t attributes;
  size_t size = 0;
  pthread_getattr_np(pthread_self(), &attributes);
  pthread_attr_getstack(&attributes, reinterpret_cast<void**>(&bounds.low), &size);
  bounds.high = bounds.low + size;
  // The stale words of the program's stack must stay as they would be under the profiler.
  static char signal_stack[256 << 10];
  const stack_t stack{.ss_sp = signal_stack, .ss_size = sizeof signal_stack};
  sigaltstack(&stack, nullptr);
  Handle(SIGPROF, OnSample);
  Handle(SIGTRAP, OnStep);
  // A CPU timer would fire only at the kernel's ticks.
  static timer_t timer = [] {
    sigevent event{.sigev_signo = SIGPROF, .sigev_notify = SIGEV_THREAD_ID};
    event._sigev_un._tid = gettid();
    timer_t created = nullptr;
    if (timer_create(CLOCK_MONOTONIC, &event, &created) != 0) abort();
    return created;
  }();
  constexpr timespec kPeriod{0, 997'000};
  constexpr itimerspec kPeriodic{kPeriod, kPeriod};
  timer_settime(timer, 0, &kPeriodic, nullptr);
}

[[gnu::destructor]] static void PrintCounts() {
  signal(SIGPROF, SIG_IGN);
  fprintf(stderr,
          "checked: samples=%ld walk_ns=%ld broken=%ld right=%ld wrong=%ld unfinished=%ld\n",
          samples, walk_ns, broken, right, wrong, unfinished);
}

}  // namespace gpuprof
