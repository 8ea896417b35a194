// Has a thread, a mark and a child, each of which a sanitizer follows.
#include <nvtx3/nvToolsExt.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

static void* Mark(void* name) {
  nvtxMarkA(name);
  return NULL;
}

int main(void) {
  int status = 0;
  if (fork() == 0) _exit(3);
  wait(&status);
  pthread_t thread;
  pthread_create(&thread, NULL, Mark, "mark");
  pthread_join(thread, NULL);
  printf("the child gave %d\n", WEXITSTATUS(status));
}
