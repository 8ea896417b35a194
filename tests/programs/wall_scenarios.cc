// Plants one state after another, each in a function of its own, and prints what its own clocks
// measured for each: the function, its wall time and its CPU time.
#include <fcntl.h>
#include <linux/futex.h>
#include <poll.h>
#include <sched.h>
#include <semaphore.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <atomic>
#include <cinttypes>
#include <condition_variable>
#include <csetjmp>
#include <map>
#include <mutex>
#include <random>
#include <string>
#include <thread>

#include "collector/arch/arch.h"
#include "tests/programs/scenario.h"

// GCC's omp.h is not for other compilers, and so not for the lint.
extern "C" int omp_get_thread_num();

namespace {

struct Times {
  uint64_t wall = 0, cpu = 0;
};
std::map<std::string, Times> own_times;

void Time(const char* name, auto function) {
  Times& times = own_times[name];
  const uint64_t cpu = NowNs(CLOCK_THREAD_CPUTIME_ID), wall = NowNs();
  function();
  times.wall += NowNs() - wall;
  times.cpu += NowNs(CLOCK_THREAD_CPUTIME_ID) - cpu;
}
#define TIME(call) Time(#call, [&] { call; })

void PrintTimes() {
  for (const auto& [call, times] : own_times) {
    printf("%s %" PRIu64 " %" PRIu64 "\n", call.substr(0, call.find('(')).c_str(), times.wall,
           times.cpu);
  }
}

// As Burn, whose time would have a site of its own.
#define BURN(milliseconds)                                                               \
  for (const uint64_t end = NowNs(CLOCK_THREAD_CPUTIME_ID) + (milliseconds) * 1'000'000; \
       NowNs(CLOCK_THREAD_CPUTIME_ID) < end;)                                            \
    for (int turn = 0; turn < 400'000; ++turn) asm volatile("")

OWN_FRAME void Computes() { BURN(3); }

OWN_FRAME void Sleeps(useconds_t microseconds = 3000) { REQUIRE(usleep(microseconds) == 0); }

OWN_FRAME void Naps() {
  for (int i = 0; i < 20; ++i) REQUIRE(usleep(100) == 0);
}

OWN_FRAME void ReadsSocket(int socket) {
  char byte = 0;
  REQUIRE(write(socket, &byte, 1) == 1 && recv(socket, &byte, 1, 0) == 1);
}

// No hook sees this call.
OWN_FRAME void AwaitsFutex(long nanoseconds) {
  uint32_t word = 0;
  const timespec timeout{0, nanoseconds};
  REQUIRE(gpuprof::arch::Syscall(SYS_futex, reinterpret_cast<long>(&word), FUTEX_WAIT_PRIVATE, 0,
                                 reinterpret_cast<long>(&timeout), 0, 0) == -ETIMEDOUT);
}

OWN_FRAME void TouchesPages() {
  constexpr size_t kBytes = 8 << 20;
  void* memory = mmap(nullptr, kBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  madvise(memory, kBytes, MADV_NOHUGEPAGE);
  for (size_t at = 0; at < kBytes; at += 4096) static_cast<volatile char*>(memory)[at] = 1;
  REQUIRE(munmap(memory, kBytes) == 0);
}

OWN_FRAME void ReadsZeros(int file) {
  static char buffer[1 << 20];
  for (int i = 0; i < 50; ++i) REQUIRE(read(file, buffer, sizeof buffer) == sizeof buffer);
}

// A loop whose period is near a multiple of the kernel's tick would meet it at the same few lines.
OWN_FRAME void LosesStep() {
  static std::minstd_rand random(1);  // NOLINT: every run is to be alike.
  for (const uint64_t end = NowNs() + random() % 4'000'000; NowNs() < end;) {
  }
}

// The states take turns every few milliseconds, so that each could be mistaken for its neighbours.
void Interleaved() {
  int sockets[2];
  REQUIRE(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets) == 0);
  std::thread server([&] {
    for (char byte = 0; read(sockets[1], &byte, 1) == 1;) {
      usleep(3000);
      REQUIRE(write(sockets[1], &byte, 1) == 1);
    }
  });
  EmitRanges("so that there is a trace", 1);
  for (long i = 0; i < NumberArgument(0); ++i) {
    TIME(Computes());
    TIME(Sleeps());
    TIME(ReadsSocket(sockets[0]));
    TIME(TouchesPages());
    TIME(AwaitsFutex(3'000'000));
    TIME(LosesStep());
  }
  close(sockets[0]);
  server.join();
  PrintTimes();
}

void ShortCalls() {
  const int zeros = open("/dev/zero", O_RDONLY);
  EmitRanges("so that there is a trace", 1);
  for (long i = 0; i < NumberArgument(0); ++i) {
    TIME(Naps());
    TIME(Computes());
    TIME(ReadsZeros(zeros));
  }
  PrintTimes();
}

OWN_FRAME void AwaitsSignal() {
  const uint64_t no_signals = 0;
  const timespec timeout{0, 15'000'000};
  REQUIRE(gpuprof::arch::Syscall(SYS_rt_sigtimedwait, reinterpret_cast<long>(&no_signals), 0,
                                 reinterpret_cast<long>(&timeout), sizeof no_signals, 0,
                                 0) == -EAGAIN);
}

// Two waits that no hook sees, with no work between them.
void Neighbours() {
  EmitRanges("so that there is a trace", 1);
  for (int i = 0; i < 25; ++i) {
    TIME(AwaitsFutex(65'000'000));
    TIME(AwaitsSignal());
  }
  PrintTimes();
}

sigjmp_buf out_of_handler;

OWN_FRAME void Handles(int /*signal*/) {
  BURN(200);
  if (NumberArgument(0) != 0) siglongjmp(out_of_handler, 1);
}

// A handler interrupts a sleep, and returns or jumps out.
void Interrupted() {
  signal(SIGALRM, Handles);
  ualarm(50'000, 0);
  if (sigsetjmp(out_of_handler, 1) == 0) sleep(100);
  for (int i = 0; i < 60; ++i) Computes();
}

OWN_FRAME void SharesCore() { BURN(400); }

void SharedCore() {
  cpu_set_t one;
  CPU_ZERO(&one);
  CPU_SET(sched_getcpu(), &one);
  REQUIRE(sched_setaffinity(0, sizeof one, &one) == 0);
  std::atomic<bool> done{false};
  std::thread rival([&] {
    while (!done) BURN(1);
  });
  TIME(SharesCore());
  done = true;
  rival.join();
  PrintTimes();
}

OWN_FRAME void Holds() { BURN(100); }
OWN_FRAME void Notifies() { BURN(100); }
OWN_FRAME void Posts() { BURN(100); }
OWN_FRAME void Stores() { BURN(100); }
OWN_FRAME void Ends() { BURN(100); }
OWN_FRAME void FillsPipe() { BURN(150); }
OWN_FRAME void PostsFromChild() { BURN(100); }
OWN_FRAME void Exits() { BURN(100); }

OWN_FRAME void AwaitsMutex(std::mutex& mutex) { const std::lock_guard lock(mutex); }
OWN_FRAME void AwaitsCondition(std::mutex& mutex, std::condition_variable& condition,
                               const bool& ready) {
  std::unique_lock lock(mutex);
  while (!ready) condition.wait(lock);
}
OWN_FRAME void AwaitsSemaphore(sem_t* semaphore) { REQUIRE(sem_wait(semaphore) == 0); }
OWN_FRAME void AwaitsAtomic(const std::atomic<int>& word) {
  word.wait(0);
  StayOnStack();
}
OWN_FRAME void AwaitsThread(std::thread& thread) {
  thread.join();
  StayOnStack();
}
OWN_FRAME void AwaitsPipe(int pipe) {
  pollfd readable{pipe, POLLIN, 0};
  REQUIRE(poll(&readable, 1, -1) == 1);
}
OWN_FRAME void AwaitsSharedSemaphore(sem_t* semaphore) { REQUIRE(sem_wait(semaphore) == 0); }
OWN_FRAME void AwaitsChild(pid_t child) { REQUIRE(waitpid(child, nullptr, 0) == child); }

// The main thread waits for another thread, and then for a child, in each way in turn.
void Wakers() {
  std::mutex held, guard;
  std::condition_variable condition;
  bool ready = false;
  std::atomic<int> is_held{0}, word{0};
  sem_t semaphore;
  sem_init(&semaphore, 0, 0);
  std::thread other([&] {
    held.lock();
    is_held = 1;
    Holds();
    held.unlock();
    Notifies();
    (std::lock_guard(guard), ready = true);
    condition.notify_one();
    Posts();
    sem_post(&semaphore);
    Stores();
    word = 1;
    word.notify_one();
    Ends();
  });
  while (is_held == 0) sched_yield();
  TIME(AwaitsMutex(held));
  AwaitsCondition(guard, condition, ready);
  AwaitsSemaphore(&semaphore);
  AwaitsAtomic(word);
  AwaitsThread(other);

  int ends[2];
  REQUIRE(pipe(ends) == 0);
  auto* shared = static_cast<sem_t*>(
      mmap(nullptr, sizeof(sem_t), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
  sem_init(shared, 1, 0);
  const pid_t child = fork();
  if (child == 0) {
    FillsPipe();
    REQUIRE(write(ends[1], "", 1) == 1);
    PostsFromChild();
    sem_post(shared);
    Exits();
    _exit(0);
  }
  AwaitsPipe(ends[0]);
  AwaitsSharedSemaphore(shared);
  AwaitsChild(child);
  PrintTimes();
}

std::atomic<uint64_t> in_barrier{0};

// One thread has all the work, and the other waits for it at the end of the region.
OWN_FRAME void Unbalanced(int busy_thread) {
  uint64_t done[2] = {};
#pragma omp parallel num_threads(2)
  {
    if (omp_get_thread_num() == busy_thread) BURN(20);
    done[omp_get_thread_num()] = NowNs();
  }
  in_barrier += std::max(done[0], done[1]) - std::min(done[0], done[1]);
}

void Critical() {
  const uint64_t start = NowNs();
#pragma omp parallel for num_threads(2)
  for (int i = 0; i < 200; ++i) {
#pragma omp critical
    BURN(4);
  }
  own_times["Critical"].wall = NowNs() - start;
  PrintTimes();
}

OWN_FRAME void Serial() { BURN(20); }

void OpenMp() {
  const long rounds = arguments[1] != nullptr ? NumberArgument(1) : 25;
  for (long i = 0; i < rounds; ++i) {
    Unbalanced(static_cast<int>(NumberArgument(0)));
    Serial();
  }
  own_times["Unbalanced"].wall = in_barrier;
  PrintTimes();
}

}  // namespace

int main(int argc, char** argv) {
  return RunScenario(argc, argv,
                     {{"interleaved", Interleaved},
                      {"short-calls", ShortCalls},
                      {"neighbours", Neighbours},
                      {"interrupted", Interrupted},
                      {"shared-core", SharedCore},
                      {"wakers", Wakers},
                      {"critical", Critical},
                      {"openmp", OpenMp}});
}
