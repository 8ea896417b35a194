// Programs that use signals and print what they see, which the profiler must not change.
#include <poll.h>
#include <sys/signalfd.h>
#include <sys/time.h>
#include <sys/wait.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <thread>

#include "tests/programs/scenario.h"

OWN_FRAME void Work() {
  EmitRanges("work", 1);
  Burn(100);
}

namespace {

std::atomic<int> received[NSIG];
std::atomic<pid_t> receiver;

void Count(int signal) {
  ++received[signal];
  receiver = gettid();
}

sigset_t SetOf(int signal) {
  sigset_t set;
  sigemptyset(&set);
  sigaddset(&set, signal);
  return set;
}

sigset_t BlockAll() {
  sigset_t all;
  sigfillset(&all);
  REQUIRE(sigprocmask(SIG_BLOCK, &all, nullptr) == 0);
  return all;
}

void PrintState() {
  sigset_t mask, pending;
  stack_t stack;
  pthread_sigmask(SIG_BLOCK, nullptr, &mask);
  sigpending(&pending);
  sigaltstack(nullptr, &stack);
  for (int signal = 1; signal < NSIG; ++signal) {
    struct sigaction action{};
    sigaction(signal, nullptr, &action);
    const char disposition = action.sa_handler == SIG_DFL   ? 'd'
                             : action.sa_handler == SIG_IGN ? 'i'
                                                            : 'h';
    printf("%d:%c%d%d ", signal, disposition, sigismember(&mask, signal),
           sigismember(&pending, signal));
  }
  printf("stack %d %zu\n", stack.ss_flags, stack.ss_size);
}

void OwnTimers() {
  for (const int number : {SIGPROF, SIGALRM, SIGUSR1, SIGUSR2}) signal(number, Count);
  const itimerval once{.it_value = {0, 20'000}};
  setitimer(ITIMER_PROF, &once, nullptr);
  setitimer(ITIMER_REAL, &once, nullptr);
  raise(SIGUSR1);
  kill(getpid(), SIGUSR2);
  Work();
  for (const int number : {SIGPROF, SIGALRM, SIGUSR1, SIGUSR2})
    printf("%d\n", received[number].load());
}

void ResetsHandlers() {
  Work();
  for (const auto disposition : {SIG_IGN, SIG_DFL}) {
    for (int number = 1; number < NSIG; ++number) signal(number, disposition);
    Work();
    PrintState();
  }
}

void BlocksAll() {
  PrintState();
  const sigset_t all = BlockAll();
  Work();
  PrintState();
  std::thread([] { Work(), PrintState(); }).join();
  sigprocmask(SIG_UNBLOCK, &all, nullptr);
  Work();
  PrintState();
}

void WaitsForSignals() {
  const sigset_t all = BlockAll();
  std::thread waiter([&] {
    for (int number = 0; number != SIGTERM;) {
      Work();
      REQUIRE(sigwait(&all, &number) == 0);
      printf("got %d\n", number);
      ++received[number];
    }
  });
  for (const int number : {SIGUSR1, SIGURG, SIGURG, SIGTERM}) {
    Work();
    const int before = received[number];
    kill(getpid(), number);
    while (received[number] == before) usleep(1000);
  }
  waiter.join();
  PrintState();
}

void ReadsSignalfd() {
  const sigset_t all = BlockAll();
  const int signals = signalfd(-1, &all, SFD_NONBLOCK);
  Work();
  raise(SIGURG);
  Work();
  for (signalfd_siginfo info; read(signals, &info, sizeof info) > 0;)
    printf("%u %d\n", info.ssi_signo, info.ssi_code);
}

// The handler must get exactly the program's signals, and only on the thread that allows them.
void HandlesOurSignal() {
  const sigset_t urgent = SetOf(SIGURG);
  pthread_sigmask(SIG_BLOCK, &urgent, nullptr);
  Work();
  std::thread([&] {
    signal(SIGURG, Count);
    pthread_sigmask(SIG_UNBLOCK, &urgent, nullptr);
    Work();
    kill(getpid(), SIGURG);
    while (received[SIGURG] == 0) usleep(1000);
    printf("%d, on the right thread: %d\n", received[SIGURG].load(), receiver == gettid());
  }).join();
  Work();
  PrintState();
}

void CountsInterruptions() {
  int interrupted = 0;
  const auto sleep_often = [&] {
    for (int i = 0; i < 300; ++i) {
      Burn(1);
      const timespec brief{0, 100'000};
      interrupted += nanosleep(&brief, nullptr) != 0 ? 1 : 0;
      interrupted += poll(nullptr, 0, i % 2) != 0 ? 1 : 0;
    }
  };
  sleep_often();
  printf("%d\n", interrupted);
}

void KeepsErrno() {
  nvtxInitialize(nullptr);
  const auto check = [] {
    volatile int& error = errno;
    error = EDOM;
    EmitRanges("work", 200'000);
    nvtxDomainCreateA("domain");
    Burn(150);
    printf("%d\n", error);
  };
  check();
  std::thread(check).join();
}

void ExecsWhileSampled() {
  if (NumberArgument(0) == 0) return PrintState();
  BlockAll();
  Burn(NumberArgument(0) == 10 ? 150 : 5);
  char left[24];
  snprintf(left, sizeof left, "%ld", NumberArgument(0) - 1);
  if (NumberArgument(0) == 1) unsetenv("LD_PRELOAD");
  execl(program_path, program_path, "execs", left, nullptr);
}

// A stack with room for the kernel's frame and little else, or, with an argument, not even that.
void OwnAlternateStack() {
  static char memory[1 << 16];
  const size_t size = arguments[0] != nullptr ? 2048 : sysconf(_SC_MINSIGSTKSZ) + 1280;
  const stack_t own{.ss_sp = memory + sizeof memory - size, .ss_size = size},
      none{.ss_flags = SS_DISABLE};
  REQUIRE(sigaltstack(&own, nullptr) == 0);
  Work();
  PrintState();
  REQUIRE(sigaltstack(&none, nullptr) == 0);
  Work();
  PrintState();
  for (size_t i = 0; i < sizeof memory - size; ++i) REQUIRE(memory[i] == 0);
}

// The handler interrupts our hooks, and calls them itself.
void EmitsInHandler() {
  EmitRanges("work", 1);
  signal(SIGALRM, [](int number) {
    nvtxMarkA("in handler"), Count(number);
  });  // NOLINT(bugprone-signal-handler)
  const itimerval often{{0, 200}, {0, 200}};
  setitimer(ITIMER_REAL, &often, nullptr);
  EmitRanges("work", 999'999);
  BlockAll();
  fprintf(stderr, "%d\n", received[SIGALRM].load());
}

}  // namespace

int main(int argc, char** argv) {
  return RunScenario(argc, argv,
                     {{"own-timers", OwnTimers},
                      {"resets-handlers", ResetsHandlers},
                      {"blocks-all", BlocksAll},
                      {"sigwait", WaitsForSignals},
                      {"signalfd", ReadsSignalfd},
                      {"handles-our-signal", HandlesOurSignal},
                      {"counts-interruptions", CountsInterruptions},
                      {"keeps-errno", KeepsErrno},
                      {"execs", ExecsWhileSampled},
                      {"own-alternate-stack", OwnAlternateStack},
                      {"emits-in-handler", EmitsInHandler}});
}
