// With -DPLUGIN, a library with a thread, a range and a child. Otherwise a program that opens it so
// that it bypasses the preload: `app PLUGIN deepbind|dlmopen`.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <string.h>

#ifdef PLUGIN
#include <nvtx3/nvToolsExt.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "spin.h"

static volatile sig_atomic_t calls;

static void Count(int signal) { calls += signal == SIGURG; }

static void* Work(void* unused) {
  SPIN(0.3)
  nvtxMarkA("known only now");
  return unused;
}

void Run(void) {
  pthread_key_t key;
  if (pthread_key_create(&key, NULL) != 0 || pthread_getspecific(key) != NULL) _exit(3);
  nvtxRangePushA("plugin");
  pthread_t thread;
  pthread_create(&thread, NULL, Work, NULL);
  pthread_join(thread, NULL);
  nvtxRangePop();
  if (fork() == 0) {
    nvtxRangePushA("child");
    nvtxRangePop();
    _exit(0);
  }
  wait(NULL);

  signal(SIGURG, Count);
  SPIN(0.5)
  const int early = calls;
  SPIN(0.1)
  dprintf(STDOUT_FILENO, "late signals: %d\n", calls - early);
}
#else
int main(int count, char** arguments) {
  if (count != 3) return 2;
  void* plugin = strcmp(arguments[2], "dlmopen") == 0
                     ? dlmopen(LM_ID_NEWLM, arguments[1], RTLD_NOW)
                     : dlopen(arguments[1], RTLD_NOW | RTLD_DEEPBIND);
  ((void (*)(void))dlsym(plugin, "Run"))();
}
#endif
