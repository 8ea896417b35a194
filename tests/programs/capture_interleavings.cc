// Forces the interleavings of two threads that open and close captures. For each schedule it forks
// a child, single-steps the child's main thread through so many instructions of its script, and
// holds it there while another thread runs a script of its own. The child is then killed, either at
// once or after both scripts have ended. Each line of output says which calls had returned by then.
//
// Arguments: the first number of instructions, and the distance to each next one.
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <atomic>
#include <csignal>
#include <cstring>
#include <thread>

#include "tests/programs/scenario.h"

namespace {

// The calls that have returned on each thread. The parent shares it.
struct Progress {
  std::atomic<int> stepped, other;
  std::atomic<bool> other_may_start, other_has_started;
};
constexpr int kCallsInScript = 8;

// test_interleavings.py knows these two scripts.
void RunSteppedScript(std::atomic<int>& returned) {
  nvtxRangePushA("outer"), ++returned;
  const nvtxRangeId_t around = nvtxRangeStartA("around");
  ++returned;
  nvtxRangePushA("step"), ++returned;
  nvtxRangePushA("inner"), ++returned;
  nvtxRangePop(), ++returned;
  nvtxRangePop(), ++returned;
  nvtxRangeEnd(around), ++returned;
  nvtxRangePop(), ++returned;
}

void RunOtherScript(std::atomic<int>& returned) {
  nvtxRangePushA("step"), ++returned;
  nvtxRangePushA("work"), ++returned;
  nvtxRangePop(), ++returned;
  const nvtxRangeId_t job = nvtxRangeStartA("job");
  ++returned;
  nvtxRangeEnd(job), ++returned;
  nvtxRangePop(), ++returned;
  nvtxRangePushA("between"), ++returned;
  nvtxRangePop(), ++returned;
}

bool Await(auto condition, uint64_t milliseconds) {
  for (const uint64_t end = NowNs() + milliseconds * 1'000'000; !condition(); usleep(50)) {
    if (NowNs() > end) return false;
  }
  return true;
}

[[noreturn]] void BeChild(Progress& progress) {
  // The first calls of a thread take many more instructions, to set it up.
  nvtxRangeEnd(nvtxRangeStartA("early"));
  EmitRanges("early", 1);
  EmitRanges("step", 1);
  std::thread([&] {
    while (!progress.other_may_start) usleep(200);
    EmitRanges("early", 1);
    progress.other_has_started = true;
    RunOtherScript(progress.other);
    Hang();
  }).detach();
  REQUIRE(ptrace(PTRACE_TRACEME, 0, nullptr, nullptr) == 0);
  syscall(SYS_tgkill, getpid(), getpid(), SIGTRAP);
  RunSteppedScript(progress.stepped);
  Hang();
}

void AwaitStop(pid_t child) {
  int status = 0;
  REQUIRE(waitpid(child, &status, 0) == child && WIFSTOPPED(status));
}

// A killed child's wish for a capture would hold for the next ones too, until it is found to be
// stale. So this empties the page of triggers, all but the key that it begins with.
void ForgetTriggers() {
  const char* variable = getenv("GPROF_INTERNAL_TRIGGERS");
  if (variable == nullptr) return;
  const auto id = static_cast<int>(strtol(variable, nullptr, 10));
  shmid_ds status{};
  REQUIRE(shmctl(id, IPC_STAT, &status) == 0);
  auto* page = static_cast<uint64_t*>(shmat(id, nullptr, 0));
  memset(page + 1, 0, status.shm_segsz - sizeof *page);
  shmdt(page);
}

// Returns false if the stepped script has fewer instructions.
bool RunSchedule(long instructions, bool lets_both_end) {
  constexpr uint64_t kForEver = 60'000;
  void* shared =
      mmap(nullptr, sizeof(Progress), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  Progress& progress = *new (shared) Progress{};
  const pid_t child = fork();
  if (child == 0) BeChild(progress);

  AwaitStop(child);
  for (long i = 0; i < instructions && progress.stepped < kCallsInScript; ++i) {
    REQUIRE(ptrace(PTRACE_SINGLESTEP, child, nullptr, nullptr) == 0);
    AwaitStop(child);
  }
  const int held_at = progress.stepped;
  progress.other_may_start = true;
  // The other thread may need a lock that the stepped one holds.
  Await([&] { return progress.other_has_started.load(); }, 2000);
  const bool other_ended_first = Await([&] { return progress.other == kCallsInScript; }, 3);
  if (lets_both_end) {
    REQUIRE(ptrace(PTRACE_DETACH, child, nullptr, nullptr) == 0);
    REQUIRE(
        Await([&] { return progress.stepped + progress.other == 2 * kCallsInScript; }, kForEver));
  }
  REQUIRE(kill(child, SIGKILL) == 0 && waitpid(child, nullptr, 0) == child);
  ForgetTriggers();

  printf("%d %ld %d %d %d %d\n", child, instructions, held_at, other_ended_first ? 1 : 0,
         progress.stepped.load(), progress.other.load());
  munmap(shared, sizeof(Progress));
  return held_at < kCallsInScript;
}

}  // namespace

int main(int argc, char** argv) {
  REQUIRE(argc == 3);
  arguments = argv + 1;
  long instructions = NumberArgument(0);
  while (RunSchedule(instructions, false) && RunSchedule(instructions, true)) {
    instructions += NumberArgument(1);
  }
}
