// Programs that wait for known times. Built with and without frame pointers.
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <cerrno>
#include <cstring>
#include <thread>

#include "tests/programs/scenario.h"

// glibc's first condition variables, which are laid out differently from today's.
extern "C" int OldWait(pthread_cond_t*, pthread_mutex_t*, const timespec*);
extern "C" int OldInit(pthread_cond_t*, const pthread_condattr_t*);
asm(".symver OldWait, pthread_cond_timedwait@GLIBC_2.2.5");
asm(".symver OldInit, pthread_cond_init@GLIBC_2.2.5");

namespace {

constexpr int kWait = 50'000;

timespec Soon() {
  const uint64_t ns = NowNs(CLOCK_REALTIME) + 1000 * kWait;
  return {static_cast<time_t>(ns / 1'000'000'000), static_cast<long>(ns % 1'000'000'000)};
}

// Sleeps in a way that no hook sees.
void Doze() { syscall(SYS_poll, nullptr, 0, kWait / 1000); }

}  // namespace

OWN_FRAME void WaitsInEveryWay() {
  usleep(kWait);
  poll(nullptr, 0, kWait / 1000);
  for (int i = 0; i < 1000; ++i) poll(nullptr, 0, 0);

  int ends[2];
  char byte = 0;
  pthread_mutex_t held = PTHREAD_MUTEX_INITIALIZER;
  sem_t posted;
  REQUIRE(pipe(ends) == 0 && sem_init(&posted, 0, 0) == 0);
  std::thread other([&] {
    pthread_mutex_lock(&held);
    Doze(), sem_post(&posted);
    Doze(), pthread_mutex_unlock(&held);
    Doze(), REQUIRE(write(ends[1], "x", 1) == 1);
    Doze();
  });
  sem_wait(&posted);
  pthread_mutex_lock(&held);
  REQUIRE(read(ends[0], &byte, 1) == 1);
  other.join();

  pthread_cond_t never = PTHREAD_COND_INITIALIZER;
  const timespec soon = Soon();
  REQUIRE(pthread_cond_timedwait(&never, &held, &soon) == ETIMEDOUT);
  if (fork() == 0) Doze(), _exit(0);
  REQUIRE(waitpid(-1, nullptr, 0) > 0);
}

OWN_FRAME void SleepsForLong(int microseconds) {
  REQUIRE(usleep(microseconds) == 0);
  StayOnStack();
}

OWN_FRAME void NeverWakes() {
  poll(nullptr, 0, -1);
  REQUIRE(!"interrupted");
}

namespace {

void Blocks() {
  EmitRanges("start", 1);
  std::thread(NeverWakes).detach();
  SleepsForLong(600'000);
  Burn(150);
  for (int i = 0; i < 40; ++i) usleep(2000);
}

void Semantics() {
  pthread_t thread;
  void* result = nullptr;
  const auto body = [](void*) -> void* {
    struct Witness {
      ~Witness() { puts("unwound"); }
    } witness;
    poll(nullptr, 0, -1);
    return nullptr;
  };
  pthread_create(&thread, nullptr, body, nullptr);
  Doze();
  pthread_cancel(thread);
  pthread_join(thread, &result);
  printf("cancelled: %d\n", result == PTHREAD_CANCELED);

  sem_t empty;
  sem_init(&empty, 0, 0);
  timespec soon = Soon();
  const int timed_out = sem_timedwait(&empty, &soon);
  printf("%d %d\n", timed_out, errno);
  errno = EDOM;
  usleep(kWait);
  printf("%d\n", errno);

  // The old one is a single pointer, and today's code would write beyond it.
  pthread_cond_t old;
  memset(&old, 0x55, sizeof old);
  pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  OldInit(&old, nullptr);
  pthread_mutex_lock(&lock);
  soon = Soon();
  printf("%d", OldWait(&old, &lock, &soon));
  for (size_t i = sizeof(void*); i < sizeof old; ++i) printf(" %x", old.__size[i]);
}

}  // namespace

int main(int argc, char** argv) {
  const int status = RunScenario(
      argc, argv, {{"every-way", WaitsInEveryWay}, {"blocks", Blocks}, {"semantics", Semantics}});
  StayOnStack();
  return status;
}
