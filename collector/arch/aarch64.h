// Include arch.h instead. Everything here is async-signal-safe.
#pragma once

#include <elf.h>
#include <linux/audit.h>
#include <sys/auxv.h>
#include <ucontext.h>

#include <array>
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

// Calls function(argument) with the stack pointer at `top`, which is 16-byte aligned.
// GCC has no naked functions here. `hint 34` is a landing pad.
extern "C" [[gnu::visibility("hidden")]] void gprof_call_on_stack(void* argument,
                                                                  void (*function)(void*),
                                                                  void* top);
asm(".pushsection .text.gprof_call_on_stack, \"axG\", @progbits, gprof_call_on_stack, comdat\n"
    ".balign 4\n"
    ".weak gprof_call_on_stack\n"
    ".hidden gprof_call_on_stack\n"
    ".type gprof_call_on_stack, @function\n"
    "gprof_call_on_stack:\n"
    ".cfi_startproc\n"
    "hint 34\n"
    "stp x29, x30, [sp, -16]!\n"
    ".cfi_def_cfa_offset 16\n"
    ".cfi_offset x29, -16\n"
    ".cfi_offset x30, -8\n"
    "mov x29, sp\n"
    ".cfi_def_cfa_register x29\n"
    "mov sp, x2\n"
    "blr x1\n"
    "mov sp, x29\n"
    "ldp x29, x30, [sp], 16\n"
    ".cfi_def_cfa sp, 0\n"
    ".cfi_restore x29\n"
    ".cfi_restore x30\n"
    "ret\n"
    ".cfi_endproc\n"
    ".size gprof_call_on_stack, . - gprof_call_on_stack\n"
    ".popsection");

namespace gpuprof::arch {

inline constexpr size_t kSmallestPage = 4096;
inline constexpr size_t kLargestPage = 64 << 10;

// Whether a thread's static TLS lies above its descriptor, at the top of its stack's mapping.
inline constexpr bool kTlsIsAboveThread = true;

inline constexpr std::string_view kCounterClockSource = "arch_sys_counter";
inline uint64_t ReadCounter() {
  uint64_t ticks = 0;
  // Without the barrier, readings may be taken out of order.
  asm volatile("isb; mrs %0, cntvct_el0" : "=r"(ticks));
  return ticks;
}

// Whether a relocation fills an offset table's entry with a symbol's address.
inline bool IsImportRelocation(uint32_t type) {
  return type == R_AARCH64_JUMP_SLOT || type == R_AARCH64_GLOB_DAT;
}
// Whether it fills a pointer in data, as in a table of virtual functions.
inline bool IsPointerRelocation(uint32_t type) { return type == R_AARCH64_ABS64; }

// Returns -errno on failure. Unlike libc's wrappers it leaves errno alone, is no cancellation point
// and cannot be interposed.
inline long Syscall(long number, long a, long b, long c, long d, long e, long f) {
  register long x8 asm("x8") = number;
  register long x0 asm("x0") = a;
  register long x1 asm("x1") = b;
  register long x2 asm("x2") = c;
  register long x3 asm("x3") = d;
  register long x4 asm("x4") = e;
  register long x5 asm("x5") = f;
  asm volatile("svc 0"
               : "+r"(x0)
               : "r"(x8), "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5)
               : "memory");
  return x0;
}

// From this minor version on, CPU timers fire as their thread leaves the kernel.
inline constexpr int kLinux5WithTimersInTaskWork = 16;

// Whether a signal's context returns from a system call or a fault. A fault leaves no mark.
inline std::optional<bool> ReturnsFromKernel(const ucontext_t& context, auto read_code) {
  constexpr uint32_t kSupervisorCall = 0xD4000001;
  uint32_t previous = 0;
  const bool follows_call =
      read_code(context.uc_mcontext.pc - sizeof previous, previous) && previous == kSupervisorCall;
  return follows_call ? std::optional(true) : std::nullopt;
}

// Registers by DWARF number.
inline constexpr int kFramePointer = 29;
inline constexpr int kStackPointer = 31;
inline constexpr int kProgramCounter = 32;

inline uint64_t RegisterOf(const ucontext_t& context, int number) {
  if (number == kProgramCounter) return context.uc_mcontext.pc;
  return number == kStackPointer ? context.uc_mcontext.sp : context.uc_mcontext.regs[number];
}

// The registers that a call preserves, besides sp and fp.
inline constexpr std::array<uint8_t, 10> kCalleeSaved = {19, 20, 21, 22, 23, 24, 25, 26, 27, 28};

struct FrameRegisters {
  uint64_t pc, sp, fp;
  uint64_t callee_saved[kCalleeSaved.size()];
};

// Claiming to change the link register makes the function save it first, where a walk can find it.
[[gnu::always_inline]] inline FrameRegisters CurrentRegisters() {
  FrameRegisters registers;
  asm volatile(
      "mov x30, sp; stp x30, x29, [%1, 8]; stp x19, x20, [%1, 24]; stp x21, x22, [%1, 40];"
      "stp x23, x24, [%1, 56]; stp x25, x26, [%1, 72]; stp x27, x28, [%1, 88];"
      "adr x30, .; str x30, [%1]"
      : "=m"(registers)
      : "r"(&registers)
      : "x30", "memory");
  return registers;
}

[[gnu::always_inline]] inline uint64_t StackPointer() {
  uint64_t sp = 0;
  asm volatile("mov %0, sp" : "=r"(sp));
  return sp;
}

// The stack pointer in one of glibc's jump buffers, still XORed with the process's pointer guard.
inline uint64_t GuardedStackPointer(const uint64_t* buffer) { return buffer[13]; }

inline constexpr uint32_t kAuditArch = AUDIT_ARCH_AARCH64;  // As a seccomp filter sees it.

// A register that is no part of a frame, but that unwind tables may use: the size of SVE's vectors.
inline std::optional<uint64_t> ProcessorRegister(int number) {
  constexpr int kVectorGranules = 46;
  if (number != kVectorGranules || (getauxval(AT_HWCAP) & HWCAP_SVE) == 0) return std::nullopt;
  register uint64_t x0 asm("x0");
  asm volatile(".inst 0x04E0E3E0" : "=r"(x0));  // cntd x0
  return uint64_t{x0};
}

// Removes the signature of pointer authentication. Older processors ignore the instruction.
inline uint64_t PlainAddress(uint64_t return_address) {
  register uint64_t x30 asm("x30") = return_address;
  asm("hint 7" : "+r"(x30));  // xpaclri
  return x30;
}

// The register in which a call leaves its return address.
inline constexpr std::optional<int> kLinkRegister = 30;

// Whether the saved frame pointer and return address are always the last words of a frame.
inline constexpr bool kFrameRecordEndsFrame = false;

// The code that signal handlers return to, if it lacks a usable unwind table, and how far above
// the stack pointer the interrupted context then is.
struct SignalReturn {
  uint64_t code;
  int32_t context, sp, fp, pc;
};
inline constexpr std::optional<SignalReturn> kSignalReturn =
    SignalReturn{.code = 0xD4000001'D2801168,  // mov x8, __NR_rt_sigreturn; svc 0
                 .context = sizeof(siginfo_t),
                 .sp = sizeof(siginfo_t) + offsetof(ucontext_t, uc_mcontext.sp),
                 .fp = sizeof(siginfo_t) + offsetof(ucontext_t, uc_mcontext.regs[kFramePointer]),
                 .pc = sizeof(siginfo_t) + offsetof(ucontext_t, uc_mcontext.pc)};

// The instruction before a return address.
struct CallSite {
  uint32_t instruction;

  // The target of a direct call, relative to the return address.
  std::optional<int32_t> DirectTarget() const {
    const int32_t offset = (static_cast<int32_t>(instruction << 6) >> 4) - 4;
    return instruction >> 26 == 0x25 ? std::optional(offset) : std::nullopt;  // bl
  }
  bool IsIndirect() const { return (instruction & 0xFEFFF000) == 0xD63F0000; }  // blr and its kin
};

// Whether code that starts with these bytes only jumps on, as a PLT entry does.
inline bool IsJumpStub(uint64_t code) {
  constexpr uint32_t kLandingPad = 0xD503245F;
  if (static_cast<uint32_t>(code) == kLandingPad) code >>= 32;
  return (code & 0x9F00001F) == 0x90000010;  // adrp x16
}

inline void CallOnStack(void* argument, void (*function)(void*), void* top) {
  gprof_call_on_stack(argument, function, top);
}

}  // namespace gpuprof::arch
