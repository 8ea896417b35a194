// A handler on an alternate stack, with little to spare above a guard page, does what its argument
// names.
#include <nvtx3/nvToolsExt.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "spin.h"

enum { kGuard = 64 << 10, kRoomy = 64 << 10 };

static const char* deed;
static char* volatile frame;

static void Measure(int signal) { frame = (char*)__builtin_frame_address(0) - signal; }

__attribute__((noinline)) static void Handle(int signal) {
  if (strcmp(deed, "wait") == 0) usleep(2000);
  if (strcmp(deed, "mark") == 0) nvtxMarkA("in the handler");
  if (strcmp(deed, "exec") == 0) execlp("true", "true", NULL);
  if (strcmp(deed, "abort") == 0) abort();
  _exit(signal);
}

static void RunOnStack(void (*handler)(int), char* start, size_t bytes) {
  sigaltstack(&(stack_t){.ss_sp = start, .ss_size = bytes}, NULL);
  sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_ONSTACK}, NULL);
  raise(SIGUSR1);
}

int main(int count, char** arguments) {
  deed = arguments[count - 1];
  char* guard = mmap(NULL, kGuard + kRoomy, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
  mprotect(guard, kGuard, PROT_NONE);
  char* start = guard + kGuard;
  nvtxInitialize(NULL);
  if (strcmp(deed, "exec") == 0) SPIN(0.15)
  RunOnStack(Measure, start, kRoomy);
  const size_t spare = strcmp(deed, "mark") == 0 ? 4 << 10 : 2 << 10;
  RunOnStack(Handle, start, start + kRoomy - frame + spare);
}
