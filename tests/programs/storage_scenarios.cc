// Programs that strain the spool, the size limit and the cutting of ranges to captures.
#include <pthread.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <cerrno>
#include <csignal>
#include <string>
#include <thread>

#include "tests/programs/scenario.h"

namespace {

void EndAs(std::string_view how) {
  if (how == "kill") syscall(SYS_kill, getpid(), SIGKILL);
}

// Arguments: a file to execute, the bytes of its argument, and how to end.
void FailedExec() {
  const std::string word(NumberArgument(1), 'x');
  EmitRanges("before", 1000);
  REQUIRE(execl(arguments[0], arguments[0], word.c_str(), nullptr) == -1);
  printf("%d\n", errno);
  fflush(stdout);
  std::thread(EmitRanges, "after", 1000).join();
  EndAs(arguments[2]);
}

// As Python's Pool does when it is left.
void KillsItsWorkers() {
  EmitRanges("parent", 1);
  for (int i = 0; i < 3; ++i) {
    const pid_t worker = fork();
    if (worker == 0) {
      EmitRanges("worker", 100);
      syscall(SYS_kill, getpid(), SIGSTOP);
    }
    REQUIRE(waitpid(worker, nullptr, WUNTRACED) == worker);
    REQUIRE(kill(worker, SIGKILL) == 0 && waitpid(worker, nullptr, 0) == worker);
  }
}

// Arguments: the number of steps, and how to end.
void LongJob() {
  pthread_setname_np(pthread_self(), "solver");
  nvtxRangePushA("job");
  nvtxRangeStartA("request");
  for (long i = 0; i < NumberArgument(0); ++i) EmitRanges(("step " + std::to_string(i)).c_str(), 1);
  nvtxRangePushA("hang");
  EndAs(arguments[1]);
}

// Arguments: the number of steps, and whether the leaked ranges are pushed or started.
void Leaks() {
  for (long i = 0; i < NumberArgument(0); ++i) {
    const char* name = i == 0 ? "first leak" : "leak";
    if (std::string_view(arguments[1]) == "pushed") {
      nvtxRangePushA(name);
    } else {
      nvtxRangeStartA(name);
    }
    EmitRanges("step", 1);
  }
}

}  // namespace

int main(int argc, char** argv) {
  return RunScenario(argc, argv,
                     {{"failed-exec", FailedExec},
                      {"kills-its-workers", KillsItsWorkers},
                      {"long-job", LongJob},
                      {"leaks", Leaks}});
}
