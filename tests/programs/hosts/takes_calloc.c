/* Built without PIE, as Node is, it gives a stub of its own as calloc's address. */
#include <pthread.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "burn.h"

static void* (*volatile allocate)(size_t, size_t);

static void* Sleep(void* unused) {
  pause();
  return unused;
}

int main(void) {
  allocate = calloc;
  pthread_t thread;
  pthread_create(&thread, NULL, Sleep, NULL);
  if (fork() == 0) BurnUntil(300000000);
  wait(NULL);
}
