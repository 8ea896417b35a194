// Ways to end badly, and process trees. Each process emits 1000 ranges named after its role.
#include <fcntl.h>
#include <pty.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <string>
#include <thread>
#include <vector>

#include "collector/arch/arch.h"
#include "tests/programs/scenario.h"

namespace {

constexpr int kRanges = 1000;

void End(std::string_view how) {
  if (how == "sigkill") syscall(SYS_kill, getpid(), SIGKILL);
  if (how == "sigterm") raise(SIGTERM);
  if (how == "sigsegv")
    *static_cast<volatile char*>(mmap(nullptr, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) =
        1;
  if (how == "abort") abort();
  if (how == "_exit") _exit(3);
  if (how == "quick_exit") quick_exit(3);
  if (how == "exit") exit(3);
  if (how == "raw-exit") gpuprof::arch::Syscall(SYS_exit_group, 3, 0, 0, 0, 0, 0);
  if (how == "exec")
    execle("/bin/sh", "sh", "-c", "exit $CODE", nullptr,
           std::data({"CODE=3", static_cast<const char*>(nullptr)}));
  if (how == "_exit-in-handler") {
    signal(SIGUSR1, [](int) { _exit(3); });
    raise(SIGUSR1);
  }
  Say("ready");
  Hang();
}

void Ending() {
  nvtxRangePushA("open");
  EmitRanges("parent", kRanges);
  End(arguments[0]);
}

// Threads emit numbered ranges and count, in a shared file, those that have returned.
// Arguments: that file, and how to end after how many microseconds.
void Emitter() {
  constexpr int kThreads = 3;
  auto* returned = static_cast<std::atomic<uint64_t>*>(
      mmap(nullptr, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, open(arguments[0], O_RDWR), 0));
  REQUIRE(returned != MAP_FAILED);
  for (int thread = 0; thread < kThreads; ++thread) {
    std::thread([=] {
      for (uint64_t i = 0;; ++i) {
        // Long names turn the dictionaries over.
        const std::string name = std::to_string(thread) + " " + std::to_string(i / 256) + " ";
        EmitRanges((name + std::string(i / 256 % 4 == 1 ? 12'000 : 0, 'x')).c_str(), 1);
        returned[8 * thread] = i + 1;
      }
    }).detach();
  }
  while (NumberArgument(2) > 0 && returned[0] == 0) usleep(1000);  // A slow machine starts late.
  usleep(NumberArgument(2));
  End(arguments[1]);
}

void MainThreadLeaves() {
  EmitRanges("parent", kRanges);
  atexit([] { Say("exit handler"); });
  std::thread([] {
    usleep(100'000);
    EmitRanges("child", kRanges);
  }).detach();
  pthread_exit(nullptr);
}

void ExpectChildren(int count) {
  int status = 0;
  for (int i = 0; i < count; ++i) REQUIRE(waitpid(-1, &status, __WALL) > 0 && status == 0);
  REQUIRE(waitpid(-1, &status, __WALL) == -1 && errno == ECHILD);
}

void ChildWork() { EmitRanges("child", kRanges); }

void StartChild() {
  const std::string_view how = arguments[0];
  char* const command[] = {const_cast<char*>(program_path), const_cast<char*>("child"), nullptr};
  EmitRanges("parent", kRanges / 2);
  pid_t child = 0;
  int terminal = 0;
  if ((how == "fork" && fork() == 0) ||
      (how == "forkpty" && forkpty(&terminal, nullptr, nullptr, nullptr) == 0)) {
    ChildWork();
    _exit(0);
  }
  if (how == "fork-exec" && fork() == 0) execv(program_path, command);
  // NOLINTBEGIN(bugprone-unsafe-functions,bugprone-command-processor): these are what is tested.
  if (how == "vfork" && vfork() == 0) execv(program_path, command);
  if (how == "system") REQUIRE(system((std::string(program_path) + " child").c_str()) == 0);
  if (how == "spawn")
    REQUIRE(posix_spawn(&child, program_path, nullptr, nullptr, command, environ) == 0);
  ExpectChildren(how == "system" ? 0 : 1);
  // Children that end without exec must leave the parent's recording alone.
  if (vfork() == 0) _exit(0);
  // NOLINTEND(bugprone-unsafe-functions,bugprone-command-processor)
  if (syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0) == 0) {
    EmitRanges("bypassed libc", 1);
    signal(SIGURG, _exit);
    _exit(0);
  }
  ExpectChildren(2);
  EmitRanges("parent", kRanges / 2);
}

void ExecInPlace() {
  EmitRanges("parent", kRanges / 2);
  REQUIRE(execl("/dev/null", "null", nullptr) == -1 && errno == EACCES);
  EmitRanges("parent", kRanges / 2);
  execl(program_path, program_path, "child", nullptr);
}

void Daemon() {
  EmitRanges("parent", kRanges);
  REQUIRE(daemon(0, 1) == 0 && getsid(0) == getpid());
  ChildWork();
}

// Forks from one thread while others are inside our hooks, with much memory to copy.
void BusyForks() {
  std::vector<char> ballast(256 << 20, 1);
  // A child that is forked while another thread starts NVTX spins for ever in NVTX's own header.
  nvtxInitialize(nullptr);
  std::atomic<bool> done = false;
  const auto busy = [&] {
    for (long i = 0; !done; ++i) {
      nvtxDomainRegisterStringA(nullptr, std::to_string(i % 50'000).c_str());
      if (i % 64 == 0) EmitRanges("busy", 1);
    }
  };
  const std::jthread first(busy), second(busy);
  std::thread([] {
    for (int i = 0; i < 20; ++i) {
      if (fork() == 0) {
        nvtxDomainRegisterStringA(nullptr, "in the child");
        return ChildWork();  // The child's only thread ends, and so must the child.
      }
      ExpectChildren(1);
    }
  }).join();
  done = true;
}

void ForkAfterMuchOutput() {
  for (int i = 0; i < 100'000; ++i) EmitRanges(std::to_string(i * 7919).c_str(), 1);
  usleep(300'000);
  if (fork() == 0) return Burn(300);
  ExpectChildren(1);
}

void EightChildren() {
  for (int i = 0; i < 8; ++i) {
    if (fork() == 0) return ChildWork();
  }
  ExpectChildren(8);
}

}  // namespace

int main(int argc, char** argv) {
  return RunScenario(argc, argv,
                     {{"ending", Ending},
                      {"emitter", Emitter},
                      {"main-thread-leaves", MainThreadLeaves},
                      {"child", ChildWork},
                      {"start-child", StartChild},
                      {"exec-in-place", ExecInPlace},
                      {"daemon", Daemon},
                      {"fork-after-much-output", ForkAfterMuchOutput},
                      {"busy-forks", BusyForks},
                      {"eight-children", EightChildren}});
}
