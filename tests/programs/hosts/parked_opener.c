/* One thread opens and closes captures until a signal parks it. The signal mostly comes as it
 * leaves the gate's lock, which blocks signals. The main thread then works, and is killed. */
#include <nvtx3/nvToolsExt.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

static sem_t progress;

static void Park(int number) {
  (void)number;
  sem_post(&progress);
  for (;;) pause();
}

static void* OpenAndClose(void* unused) {
  for (long round = 0; round >= 0; ++round) {
    nvtxRangePushA("step");
    nvtxRangePop();
    if (round == 100) sem_post(&progress);
  }
  return unused;
}

int main(void) {
  sem_init(&progress, 0, 0);
  signal(SIGUSR1, Park);
  nvtxRangePushA("step");
  nvtxRangePop();
  pthread_t opener;
  pthread_create(&opener, NULL, OpenAndClose, NULL);
  while (sem_wait(&progress) != 0) continue;
  usleep(1000);
  pthread_kill(opener, SIGUSR1);
  while (sem_wait(&progress) != 0) continue;

  nvtxRangePushA("step");
  for (int i = 0; i < 100; ++i) {
    nvtxRangePushA("work");
    nvtxRangePop();
  }
  nvtxRangePop();
  syscall(SYS_kill, getpid(), SIGKILL);
}
