// Include arch.h instead. Everything here is async-signal-safe.
#pragma once

#include <elf.h>
#include <linux/audit.h>
#include <ucontext.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string_view>

namespace gpuprof::arch {

inline constexpr size_t kSmallestPage = 4096;
inline constexpr size_t kLargestPage = 4096;

// Whether a thread's static TLS lies above its descriptor, at the top of its stack's mapping.
inline constexpr bool kTlsIsAboveThread = false;

// When the kernel keeps time with this source, it has found the counter steady across cores.
inline constexpr std::string_view kCounterClockSource = "tsc";
inline uint64_t ReadCounter() { return __builtin_ia32_rdtsc(); }

// Whether a relocation fills an offset table's entry with a symbol's address.
inline bool IsImportRelocation(uint32_t type) {
  return type == R_X86_64_JUMP_SLOT || type == R_X86_64_GLOB_DAT;
}
// Whether it fills a pointer in data, as in a table of virtual functions.
inline bool IsPointerRelocation(uint32_t type) { return type == R_X86_64_64; }

// Returns -errno on failure. Unlike libc's wrappers it leaves errno alone, is no cancellation point
// and cannot be interposed.
inline long Syscall(long number, long a, long b, long c, long d, long e, long f) {
  register long r10 asm("r10") = d;
  register long r8 asm("r8") = e;
  register long r9 asm("r9") = f;
  asm volatile("syscall"
               : "+a"(number)
               : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
               : "rcx", "r11", "memory");
  return number;
}

// From this minor version on, CPU timers fire as their thread leaves the kernel.
inline constexpr int kLinux5WithTimersInTaskWork = 10;

// Whether a signal's context returns from a system call or a fault. `syscall` leaves its return
// address in rcx. A fault sets the resume flag, but so does an interrupt in a repeated instruction.
inline std::optional<bool> ReturnsFromKernel(const ucontext_t& context, auto read_code) {
  constexpr uint64_t kResumeFlag = 1 << 16;
  const greg_t* registers = context.uc_mcontext.gregs;
  if (registers[REG_RCX] == registers[REG_RIP]) return true;
  uint8_t prefix = 0;
  if ((registers[REG_EFL] & kResumeFlag) == 0 || !read_code(registers[REG_RIP], prefix))
    return false;
  return prefix == 0xF2 || prefix == 0xF3 ? std::nullopt : std::optional(true);
}

// Registers by DWARF number.
inline constexpr int kFramePointer = 6;
inline constexpr int kStackPointer = 7;
inline constexpr int kProgramCounter = 16;

inline uint64_t RegisterOf(const ucontext_t& context, int number) {
  static constexpr int kSlots[] = {REG_RAX, REG_RDX, REG_RCX, REG_RBX, REG_RSI, REG_RDI,
                                   REG_RBP, REG_RSP, REG_R8,  REG_R9,  REG_R10, REG_R11,
                                   REG_R12, REG_R13, REG_R14, REG_R15, REG_RIP};
  return context.uc_mcontext.gregs[kSlots[number]];
}

// Besides sp and fp, a call preserves rbx and r12 to r15.
inline constexpr std::array<uint8_t, 5> kCalleeSaved = {3, 12, 13, 14, 15};

struct FrameRegisters {
  uint64_t pc, sp, fp;
  uint64_t callee_saved[kCalleeSaved.size()];
};

[[gnu::always_inline]] inline FrameRegisters CurrentRegisters() {
  FrameRegisters registers;
  asm volatile(
      "mov %%rsp, 8(%1); mov %%rbp, 16(%1); mov %%rbx, 24(%1); mov %%r12, 32(%1);"
      "mov %%r13, 40(%1); mov %%r14, 48(%1); mov %%r15, 56(%1); lea 0(%%rip), %%rcx; mov %%rcx, "
      "(%1)"
      : "=m"(registers)
      : "a"(&registers)
      : "rcx");
  return registers;
}

[[gnu::always_inline]] inline uint64_t StackPointer() {
  uint64_t sp = 0;
  asm volatile("mov %%rsp, %0" : "=r"(sp));
  return sp;
}

// The stack pointer in one of glibc's jump buffers, still XORed with the process's pointer guard.
inline uint64_t GuardedStackPointer(const uint64_t* buffer) { return std::rotr(buffer[6], 17); }

inline constexpr uint32_t kAuditArch = AUDIT_ARCH_X86_64;  // As a seccomp filter sees it.

// A register that is no part of a frame, but that unwind tables may use.
inline std::optional<uint64_t> ProcessorRegister(int /*number*/) { return std::nullopt; }

inline uint64_t PlainAddress(uint64_t return_address) { return return_address; }

// The register in which a call leaves its return address.
inline constexpr std::optional<int> kLinkRegister;

// Whether the saved frame pointer and return address are always the last words of a frame.
inline constexpr bool kFrameRecordEndsFrame = true;

// The code that signal handlers return to has an unwind table, and so needs no description.
struct SignalReturn {
  uint64_t code;
  int32_t context, sp, fp, pc;
};
inline constexpr std::optional<SignalReturn> kSignalReturn;

// The bytes before a return address.
struct CallSite {
  uint8_t bytes[8];

  // The target of a direct call, relative to the return address.
  std::optional<int32_t> DirectTarget() const {
    int32_t offset = 0;
    std::memcpy(&offset, bytes + 4, sizeof offset);
    return bytes[3] == 0xE8 ? std::optional(offset) : std::nullopt;
  }
  bool IsIndirect() const {
    return std::ranges::any_of(std::array{6, 5, 4, 2, 1}, [&](int start) {
      return bytes[start] == 0xFF && (bytes[start + 1] >> 3 & 7) == 2;
    });
  }
};

// Whether code that starts with these bytes only jumps on, as a PLT entry does.
inline bool IsJumpStub(uint64_t code) {
  constexpr uint32_t kLandingPad = 0xFA1E0FF3;
  if (static_cast<uint32_t>(code) == kLandingPad) code >>= 32;
  if ((code & 0xFF) == 0xF2) code >>= 8;
  return (code & 0xFFFF) == 0x25FF;
}

// Calls function(argument) with the stack pointer at `top`, which is 16-byte aligned.
[[gnu::naked, gnu::noinline]] inline void CallOnStack(void* /*argument*/,
                                                      void (* /*function*/)(void*), void* /*top*/) {
  asm("push %rbp\n"
      ".cfi_def_cfa_offset 16\n"
      ".cfi_offset %rbp, -16\n"
      "mov %rsp, %rbp\n"
      ".cfi_def_cfa_register %rbp\n"
      "mov %rdx, %rsp\n"
      "call *%rsi\n"
      "leave\n"
      ".cfi_def_cfa %rsp, 8\n"
      "ret");
}

}  // namespace gpuprof::arch
