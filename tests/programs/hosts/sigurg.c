// Uses SIGURG in the way that its argument names, and prints what it sees.
#define _GNU_SOURCE
#include <poll.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <ucontext.h>
#include <unistd.h>

#include "spin.h"

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

static volatile sig_atomic_t calls;
static sigset_t all, none, urgent;

static void Count(int signal) { calls += signal == SIGURG; }
static void BlockAll(int signal) {
  (void)signal;
  sigprocmask(SIG_BLOCK, &all, NULL);
}

static void* ShowMask(void* when) {
  sigset_t mask;
  pthread_sigmask(SIG_BLOCK, NULL, &mask);
  printf("%s: SIGURG %d, SIGSTKFLT %d\n", (const char*)when, sigismember(&mask, SIGURG),
         sigismember(&mask, SIGSTKFLT));
  return NULL;
}

static void JumpBetween(const sigset_t* saved, const sigset_t* later) {
  sigjmp_buf place;
  sigprocmask(SIG_SETMASK, saved, NULL);
  if (sigsetjmp(place, 1) == 0) {
    sigprocmask(SIG_SETMASK, later, NULL);
    siglongjmp(place, 1);
  }
  ShowMask("after a jump");
}

static void RestoreMasks(void) {
  JumpBetween(&all, &none);
  JumpBetween(&urgent, &none);
  pthread_t thread;
  pthread_create(&thread, NULL, ShowMask, "in a new thread");
  pthread_join(thread, NULL);
  JumpBetween(&none, &urgent);
  JumpBetween(&none, &all);

  volatile int has_switched = 0;
  ucontext_t context;
  getcontext(&context);
  if (has_switched++ == 0) {
    sigprocmask(SIG_BLOCK, &all, NULL);
    setcontext(&context);
  }
  ShowMask("after setcontext");
  signal(SIGUSR1, BlockAll);
  raise(SIGUSR1);
  ShowMask("after a handler");

  sigprocmask(SIG_BLOCK, &all, NULL);
  sigprocmask(SIG_UNBLOCK, &urgent, NULL);
  ShowMask("all but it");
  signal(SIGURG, Count);
  raise(SIGURG);
}

static void WaitWithMasks(void) {
  sigprocmask(SIG_BLOCK, &all, NULL);
  signal(SIGURG, Count);
  raise(SIGURG);
  printf("before sigsuspend: %d\n", calls);
  sigsuspend(&none);
  raise(SIGURG);
  printf("before ppoll: %d\n", calls);
  ppoll(NULL, 0, NULL, &none);
}

static void UseSystemV(void) {
  printf("was default: %d\n", sigset(SIGURG, Count) == SIG_DFL);
  SPIN(0.15)
  sighold(SIGURG);
  raise(SIGURG);
  printf("held: %d\n", calls);
  sigrelse(SIGURG);
  printf("was ours: %d\n", sysv_signal(SIGURG, Count) == Count);
  sigignore(SIGURG);
  raise(SIGURG);
}

__attribute__((noinline)) static void AfterHandler(void) { SPIN(0.5) }

static sigjmp_buf outside;
static void JumpOut(int signal) { siglongjmp(outside, signal); }

static void LeaveMasksBehind(void) {
  static char alternate[64 << 10];
  sigaltstack(&(stack_t){.ss_sp = alternate, .ss_size = sizeof alternate}, NULL);
  sigaction(SIGUSR1, &(struct sigaction){.sa_handler = JumpOut, .sa_flags = SA_ONSTACK}, NULL);
  if (sigsetjmp(outside, 0) == 0) raise(SIGUSR1);
  sigset_t own = none;
  sigaddset(&own, SIGUSR1);
  sigprocmask(SIG_UNBLOCK, &own, NULL);
  ShowMask("after a jump that restores no mask");

  sigprocmask(SIG_BLOCK, &urgent, NULL);
  if (vfork() == 0) {                    // NOLINT: the child's changes to our memory are the point.
    sigprocmask(SIG_BLOCK, &all, NULL);  // NOLINT
    _exit(0);
  }
  ShowMask("after vfork");
}

static void BorrowBriefly(void) {
  sigprocmask(SIG_BLOCK, &all, NULL);
  signal(SIGURG, signal(SIGURG, Count));
  AfterHandler();
}

int main(int count, char** arguments) {
  sigfillset(&all);
  sigaddset(&urgent, SIGURG);
  if (count != 2) return 2;
  if (strcmp(arguments[1], "restores") == 0) RestoreMasks();
  if (strcmp(arguments[1], "waits") == 0) WaitWithMasks();
  if (strcmp(arguments[1], "system-v") == 0) UseSystemV();
  if (strcmp(arguments[1], "leaves") == 0) LeaveMasksBehind();
  if (strcmp(arguments[1], "briefly") == 0) BorrowBriefly();
  printf("the handler ran %d times\n", calls);
}
