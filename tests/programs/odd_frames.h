// Functions with frames that compilers do not make, for x86-64 and aarch64. Include it in only one
// file of a program.
#pragma once

#include <cstdint>

// Each calls function(argument).
using Callback = void (*)(uint64_t);
// Keeps the complement of its old stack pointer in a callee-saved register. Its table says so with
// an expression that only libunwind can follow, and its code tells no more than its frame pointer.
extern "C" void ScrambledFrame(uint64_t argument, Callback function);
// Keeps its old stack pointer in a callee-saved register, as Intel's compilers do.
extern "C" void RegisterBasedFrame(uint64_t argument, Callback function);
// Has no table, and no frame pointer.
extern "C" void FrameWithoutTable(uint64_t argument, Callback function);

// Counts down as a BLAS kernel does: without a table, with junk in the frame pointer, and below a
// large buffer that it never fills.
extern "C" void BlasKernel(uint64_t count);

#define GPROF_BEGIN(name) ".type " #name ", %function\n.p2align 4\n" #name ":\n"
#define GPROF_END(name) ".size " #name ", . - " #name "\n"

// clang-format off
#ifdef __x86_64__
asm(".pushsection .text\n"
GPROF_BEGIN(ScrambledFrame) R"(
  .cfi_startproc
  push %rbx
  .cfi_def_cfa_offset 16
  .cfi_offset %rbx, -16
  mov %rsp, %rbx
  not %rbx
  .cfi_escape 0x0F, 5, 0x73, 0, 0x20, 0x23, 16  # The CFA is ~rbx + 16.
  sub $100, %rsp
  and $-64, %rsp
  call *%rsi
  mov %rbx, %rax
  not %rax
  mov %rax, %rsp
  .cfi_def_cfa %rsp, 16
  pop %rbx
  .cfi_def_cfa_offset 8
  ret
  .cfi_endproc
)" GPROF_END(ScrambledFrame)
GPROF_BEGIN(RegisterBasedFrame) R"(
  .cfi_startproc
  push %r12
  .cfi_def_cfa_offset 16
  .cfi_offset %r12, -16
  mov %rsp, %r12
  .cfi_def_cfa_register %r12
  sub $100, %rsp
  and $-64, %rsp
  call *%rsi
  mov %r12, %rsp
  .cfi_def_cfa_register %rsp
  pop %r12
  .cfi_def_cfa_offset 8
  ret
  .cfi_endproc
)" GPROF_END(RegisterBasedFrame)
GPROF_BEGIN(FrameWithoutTable) R"(
  push %rbp
  push %rbx
  push %r12
  mov $1, %ebp
  mov $2, %ebx
  mov $3, %r12d
  call *%rsi
  pop %r12
  pop %rbx
  pop %rbp
  ret
)" GPROF_END(FrameWithoutTable)
GPROF_BEGIN(BlasKernel) R"(
  sub $96, %rsp
  mov %rbx, (%rsp)
  mov %rbp, 8(%rsp)
  mov %rsp, %rbx
  sub $28800, %rsp
  and $-4096, %rsp
1:mov %rdi, %rbp
  mov %rdi, 24(%rsp)
  dec %rdi
  jnz 1b
  mov %rbx, %rsp
  mov (%rsp), %rbx
  mov 8(%rsp), %rbp
  add $96, %rsp
  ret
)" GPROF_END(BlasKernel)
".popsection");
#else
asm(".pushsection .text\n"
GPROF_BEGIN(ScrambledFrame) R"(
  .cfi_startproc
  stp x19, x30, [sp, -16]!
  .cfi_def_cfa_offset 16
  .cfi_offset x19, -16
  .cfi_offset x30, -8
  mov x19, sp
  mvn x19, x19
  .cfi_escape 0x0F, 5, 0x83, 0, 0x20, 0x23, 16  // The CFA is ~x19 + 16.
  sub x9, sp, 100
  and sp, x9, -64
  blr x1
  mvn x9, x19
  mov sp, x9
  .cfi_def_cfa sp, 16
  ldp x19, x30, [sp], 16
  .cfi_def_cfa_offset 0
  .cfi_restore x19
  .cfi_restore x30
  ret
  .cfi_endproc
)" GPROF_END(ScrambledFrame)
GPROF_BEGIN(RegisterBasedFrame) R"(
  .cfi_startproc
  stp x20, x30, [sp, -16]!
  .cfi_def_cfa_offset 16
  .cfi_offset x20, -16
  .cfi_offset x30, -8
  mov x20, sp
  .cfi_def_cfa_register x20
  sub x9, sp, 100
  and sp, x9, -64
  blr x1
  mov sp, x20
  .cfi_def_cfa_register sp
  ldp x20, x30, [sp], 16
  .cfi_def_cfa_offset 0
  .cfi_restore x20
  .cfi_restore x30
  ret
  .cfi_endproc
)" GPROF_END(RegisterBasedFrame)
GPROF_BEGIN(FrameWithoutTable) R"(
  stp x30, x29, [sp, -32]!
  stp x19, x20, [sp, 16]
  mov x29, 1
  mov x19, 2
  mov x20, 3
  blr x1
  ldp x19, x20, [sp, 16]
  ldp x30, x29, [sp], 32
  ret
)" GPROF_END(FrameWithoutTable)
GPROF_BEGIN(BlasKernel) R"(
  stp x19, x29, [sp, -96]!
  mov x19, sp
  sub x9, sp, 7, lsl 12
  and sp, x9, -4096
1:mov x29, x0
  str x0, [sp, 24]
  subs x0, x0, 1
  b.ne 1b
  mov sp, x19
  ldp x19, x29, [sp], 96
  ret
)" GPROF_END(BlasKernel)
".popsection");
#endif
// clang-format on

#undef GPROF_BEGIN
#undef GPROF_END
