/* A handler works on an alternate stack that has room for one signal's frame, and not for two. */
#include <signal.h>
#include <stdio.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <unistd.h>

#include "burn.h"

static void Handle(int number) {
  (void)number;
  BurnUntil(200000000);
}

int main(void) {
  const size_t page = getpagesize(), frame = getauxval(AT_MINSIGSTKSZ);
  const size_t size = (frame > 4096 ? frame : 4096) + 1024;
  char* guard = mmap(NULL, page + size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  mprotect(guard, page, PROT_NONE);
  sigaltstack(&(stack_t){.ss_sp = guard + page, .ss_size = size}, NULL);
  struct sigaction action = {.sa_handler = Handle, .sa_flags = SA_ONSTACK};
  sigaction(SIGUSR1, &action, NULL);
  raise(SIGUSR1);
  sigaction(SIGUSR1, NULL, &action);
  printf("SIGURG in the mask: %d\n", sigismember(&action.sa_mask, SIGURG));
}
