// Programs that do unusual things with descriptors, limits and namespaces.
#include <dirent.h>
#include <fcntl.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <barrier>
#include <string>
#include <thread>
#include <vector>

#include "tests/programs/scenario.h"

OWN_FRAME void Work() {
  EmitRanges("work", 1000);
  Burn(30);
}

namespace {

constexpr int kFrameMicroseconds = 300'000;

void ListDescriptors() {
  Work();
  usleep(kFrameMicroseconds);
  DIR* listing = opendir("/proc/self/fd");
  while (const dirent* entry = readdir(listing)) puts(entry->d_name);
  Work();
}

// Puts a file of its own on every descriptor, and checks that nothing else writes to it.
void TakeOverDescriptors() {
  Work();
  usleep(kFrameMicroseconds);
  if (std::string_view(arguments[0]) == "closefrom") closefrom(3);
  const int own = fileno(tmpfile());
  for (int descriptor = 3; descriptor < 1000; ++descriptor) dup2(own, descriptor);
  Work();
  usleep(kFrameMicroseconds);
  struct stat status;
  for (int descriptor = 3; descriptor < 1000; ++descriptor) {
    REQUIRE(fstat(descriptor, &status) == 0 && status.st_size == 0);
  }
}

// The next file that it opens becomes descriptor 2.
void CloseStderr() {
  close(STDERR_FILENO);
  REQUIRE(fileno(tmpfile()) == STDERR_FILENO);
  Work();
  usleep(kFrameMicroseconds);
  printf("%ld\n", lseek(STDERR_FILENO, 0, SEEK_END));
  Work();
}

void FewDescriptors() {
  const rlimit few{8, 8};
  REQUIRE(setrlimit(RLIMIT_NOFILE, &few) == 0);
  constexpr int kThreads = 40;
  std::barrier all_worked(kThreads + 1);
  std::vector<std::jthread> threads(kThreads);
  for (auto& thread : threads)
    thread =
        std::jthread([&] { Work(), all_worked.arrive_and_wait(), all_worked.arrive_and_wait(); });
  all_worked.arrive_and_wait();
  int opened = 0;
  while (open("/dev/null", O_RDONLY) >= 0) ++opened;
  printf("%d\n", opened);
  all_worked.arrive_and_wait();
}

// Our threads must not hold the pipe open.
void ClosesItsOutput() {
  Work();
  usleep(kFrameMicroseconds);
  if (std::string_view(arguments[0]) == "unshared") REQUIRE(unshare(CLONE_FILES) == 0);
  close(STDOUT_FILENO);
  Hang();
}

void EnterNamespaces() {
  Work();
  const int mounts = open("/proc/self/ns/mnt", O_RDONLY);
  printf("setns: %d\n", setns(mounts, CLONE_NEWNS));
  printf("unshare: %d\n", unshare(CLONE_NEWUSER));
  Work();
}

// Emits as many ranges as each line of input says, with payloads that do not compress.
void EmitOnRequest() {
  long next = 0;
  for (char line[32]; fgets(line, sizeof line, stdin) != nullptr; Say("done")) {
    for (long end = next + strtol(line, nullptr, 10); next < end; ++next) {
      nvtxEventAttributes_t attributes{NVTX_VERSION, NVTX_EVENT_ATTRIB_STRUCT_SIZE};
      attributes.payloadType = NVTX_PAYLOAD_TYPE_UNSIGNED_INT64;
      attributes.payload.ullValue = next * next * 0x9E3779B97F4A7C15;
      nvtxRangePushEx(&attributes);
      nvtxRangePop();
    }
  }
}

}  // namespace

int main(int argc, char** argv) {
  return RunScenario(argc, argv,
                     {{"list-descriptors", ListDescriptors},
                      {"take-over", TakeOverDescriptors},
                      {"close-stderr", CloseStderr},
                      {"few-descriptors", FewDescriptors},
                      {"closes-its-output", ClosesItsOutput},
                      {"enter-namespaces", EnterNamespaces},
                      {"on-request", EmitOnRequest}});
}
