// Takes the place of lifecycle/source_list.cc, for source_hooks_test.cc. One source has no hooks.
// The other prints the name of each hook that is called, and the constructor brings them all about.
#include <sys/wait.h>

#include "inject/session/capture.h"
#include "inject/session/source_hooks.h"
#include "inject/session/threads.h"

namespace gpuprof {
namespace {

void Print(std::string_view line) { Syscall(SYS_write, STDOUT_FILENO, line.data(), line.size()); }

// The writer has descriptors of its own, so another thread prints for it.
constinit std::atomic<bool> has_worked{false}, has_dozed{false}, has_observed{false};

constexpr SourceHooks kNoHooks;
constexpr SourceHooks kEveryHook{.start = [] { Print("start\n"); },
                                 .open = [] { Print("open\n"); },
                                 .may_pause = [] { Print("may_pause\n"); },
                                 .pause = [] { Print("pause\n"); },
                                 .stop = [](format::Ending) { Print("stop\n"); },
                                 .flush = [](bool) { Print("flush\n"); },
                                 .reset_in_child = [] { Print("reset_in_child\n"); },
                                 .forked = [] { Print("forked\n"); },
                                 .background_work = [] { has_worked = true; },
                                 .dormant_work = [](uint64_t&) { has_dozed = true; },
                                 .observe = [](uint64_t&) { has_observed = true; },
                                 .thread_begins = [](ThreadSlot&) { Print("thread_begins\n"); },
                                 .thread_ends = [](ThreadSlot&) { Print("thread_ends\n"); },
                                 .thread_emits = [](ThreadSlot&) { Print("thread_emits\n"); }};

void PrintOnceSet(const std::atomic<bool>& flag, std::string_view line) {
  for (const uint64_t deadline = SteadyNs() + 60 * kSecond; !flag && SteadyNs() < deadline;) {
    Pause(kMillisecond);
  }
  if (flag) Print(line);
}

void* RecordOneCapture(void*) {
  BeginTrigger();
  Record(PendingEvent(Kind::kMark));
  EndTrigger();
  return nullptr;
}

[[gnu::constructor]] void LiveThroughEveryHook() {
  EnsureStarted();
  PrintOnceSet(has_dozed, "dormant_work\n");
  PrintOnceSet(has_observed, "observe\n");
  pthread_t thread;
  if (pthread_create(&thread, nullptr, RecordOneCapture, nullptr) != 0) _exit(1);
  pthread_join(thread, nullptr);
  PrintOnceSet(has_worked, "background_work\n");
  const pid_t child = fork();
  if (child == 0) _exit(0);
  int status = 0;
  if (waitpid(child, &status, 0) != child || status != 0) _exit(1);
}

}  // namespace

std::span<const SourceHooks* const> AllSources() {
  static constexpr const SourceHooks* kSources[] = {&kNoHooks, &kEveryHook};
  return kSources;
}

}  // namespace gpuprof
