// Programs that outlast a recording window.
#include <poll.h>
#include <sys/wait.h>

#include <csignal>
#include <mutex>
#include <string>

#include "tests/programs/scenario.h"

namespace {

// A range every 10 ms, named by when it began.
void Tick(const char* who, long milliseconds) {
  const uint64_t end = NowNs() + milliseconds * 1'000'000;
  while (NowNs() < end) {
    EmitRanges((std::string(who) + " " + std::to_string(NowNs())).c_str(), 1);
    usleep(10'000);
  }
}

void Blocked() {
  const std::string_view how = arguments[0];
  EmitRanges("before", 100);
  nvtxRangePushA("blocked");
  sigset_t all;
  sigfillset(&all);
  if (how == "masked") sigprocmask(SIG_BLOCK, &all, nullptr);
  Say("blocking");
  int ends[2];
  char byte = 0;
  pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  if (how == "read") REQUIRE(pipe(ends) == 0 && read(ends[0], &byte, 1) == 1);
  if (how == "deadlock") REQUIRE(pthread_mutex_lock(&lock) == 0 && pthread_mutex_lock(&lock) == 0);
  if (how == "spin") Burn(100'000);
  poll(nullptr, 0, -1);
  REQUIRE(!"interrupted");
}

// One child starts midway by fork, and one by exec.
void Family() {
  Tick("parent", 300);
  if (fork() == 0) return Tick("forked", 900);
  if (fork() == 0) execl(program_path, program_path, "tick", "900", nullptr);
  Tick("parent", 900);
  while (wait(nullptr) > 0) {
  }
}

void CleansUpOnTermination() {
  sigset_t termination;
  sigemptyset(&termination);
  sigaddset(&termination, SIGTERM);
  sigprocmask(SIG_BLOCK, &termination, nullptr);
  EmitRanges("work", 1);
  int signal = 0;
  sigwait(&termination, &signal);
  sigprocmask(SIG_UNBLOCK, &termination, nullptr);
  printf("cleanup: %d\n", system("sleep 0.2"));  // NOLINT(bugprone-command-processor)
}

}  // namespace

int main(int argc, char** argv) {
  return RunScenario(argc, argv,
                     {{"tick", [] { Tick("tick", NumberArgument(0)); }},
                      {"blocked", Blocked},
                      {"family", Family},
                      {"cleans-up", CleansUpOnTermination}});
}
