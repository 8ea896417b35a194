/* Replaces malloc with one that has a lock and no fork handler, and forks while that is held. */
#include <nvtx3/nvToolsExt.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Alignas(16) char heap[64 << 20];
static size_t used;
static atomic_int held;

void* calloc(size_t count, size_t size) {
  pthread_mutex_lock(&lock);
  void* memory = heap + used;
  used += (count * size + 31) / 16 * 16;
  pthread_mutex_unlock(&lock);
  return memory;
}

void* malloc(size_t size) { return calloc(1, size); }
void* realloc(void* old, size_t size) {
  return old ? memmove(malloc(size), old, size) : malloc(size);
}

void free(void* memory) {
  (void)memory;
  pthread_mutex_lock(&lock);
  pthread_mutex_unlock(&lock);
}

static void* HoldTheLock(void* unused) {
  pthread_mutex_lock(&lock);
  for (held = 1; held;) usleep(1000);
  pthread_mutex_unlock(&lock);
  pause();
  return unused;
}

int main(void) {
  nvtxRangeEnd(nvtxRangeStartA("parent"));
  pthread_t holder;
  pthread_create(&holder, NULL, HoldTheLock, NULL);
  while (!held) usleep(1000);
  if (fork() == 0) execl("/bin/echo", "echo", "child ran", NULL);
  wait(NULL);

  held = 0;
  free(heap);
  if (fork() == 0) nvtxRangeEnd(nvtxRangeStartA("child"));
  wait(NULL);
  return 0;
}
