// Uses little CPU at first, in the way that its argument names.
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/select.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "spin.h"

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

__attribute__((noinline)) static int WaitForLicence(long microseconds) {
  return select(0, NULL, NULL, NULL, &(struct timeval){.tv_usec = microseconds}) + 1;
}

__attribute__((noinline)) static int Deadlock(void) {
  return pthread_mutex_lock(&mutex) + pthread_mutex_lock(&mutex);
}

int main(int count, char** arguments) {
  const char* how = arguments[count - 1];
  if (strcmp(how, "deadlock") == 0) return fork() == 0 ? (int)sleep(60) : Deadlock() + 1;
  if (strcmp(how, "exec") == 0) {
    SPIN(0.06)
    execl(arguments[0], arguments[0], "long", NULL);
  }
  if (strcmp(how, "only-wait") == 0) return WaitForLicence(900000) - 1;
  if (strcmp(how, "wait") == 0) WaitForLicence(400000);
  SPIN(strcmp(how, "short") == 0 ? 0.02 : 0.15)
  if (strcmp(how, "raw-exit") == 0) syscall(SYS_exit_group, 0);
}
