// A timer's handler interrupts marks again and again, and jumps: with "out", out of the mark, and
// otherwise only within itself, before it makes a mark of its own.
#include <nvtx3/nvToolsExt.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static sigjmp_buf outside;
static volatile sig_atomic_t rounds;

static void JumpOut(int signal) { siglongjmp(outside, signal); }

static void JumpWithin(int signal) {
  jmp_buf inside;
  if (setjmp(inside) == 0) longjmp(inside, signal);
  nvtxMarkA("in the handler");
  ++rounds;
}

// The later ranges are deeper in the stack than the calls that were left.
__attribute__((noinline)) static void MakeRanges(void) {
  volatile char depth[32 << 10];
  for (depth[0] = 0; depth[0] < 100; ++depth[0]) {
    nvtxRangePushA("after");
    nvtxRangePop();
  }
}

int main(int count, char** arguments) {
  static char alternate[64 << 10];
  if (count != 3) return 2;
  const int jumps_out = strcmp(arguments[1], "out") == 0;
  sigaltstack(&(stack_t){.ss_sp = alternate, .ss_size = sizeof alternate}, NULL);
  const struct sigaction action = {.sa_handler = jumps_out ? JumpOut : JumpWithin,
                                   .sa_flags = strcmp(arguments[2], "alternate") ? 0 : SA_ONSTACK};
  sigaction(SIGALRM, &action, NULL);
  nvtxMarkA("busy");
  static volatile long returned = 1;
  if (sigsetjmp(outside, 1) != 0) ++rounds;
  while (rounds < 100) {
    const int round = rounds;
    ualarm(100, 0);
    for (; rounds == round; ++returned) nvtxMarkA("busy");
  }
  MakeRanges();
  printf("%ld\n", returned);
}
