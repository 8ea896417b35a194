// Shared by the test programs, each of which runs the scenario that its first argument names.
#pragma once

#include <nvtx3/nvToolsExt.h>
#include <unistd.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <initializer_list>
#include <string_view>

// Ends the program, with a status that no scenario uses, unless the condition holds.
#define REQUIRE(condition) \
  ((condition) ? (void)0 : RequirementFailed(__FILE__, __LINE__, #condition))

[[noreturn]] inline void RequirementFailed(const char* file, int line, const char* condition) {
  fprintf(stderr, "%s:%d: %s does not hold (errno: %m)\n", file, line, condition);
  _exit(99);
}

inline uint64_t NowNs(clockid_t clock = CLOCK_MONOTONIC) {
  timespec time;
  clock_gettime(clock, &time);
  return time.tv_sec * uint64_t{1'000'000'000} + time.tv_nsec;
}

// Computes in the calling function for this much of the thread's CPU time.
[[gnu::always_inline]] inline void Burn(uint64_t milliseconds) {
  const uint64_t end = NowNs(CLOCK_THREAD_CPUTIME_ID) + milliseconds * 1'000'000;
  while (NowNs(CLOCK_THREAD_CPUTIME_ID) < end) {
    for (int i = 0; i < 400'000; ++i) asm volatile("");
  }
}

// Keeps a function in the stack under its own name: not inlined, cloned or merged with its like.
#ifdef __clang__
#define OWN_FRAME [[gnu::noinline]]
#else
#define OWN_FRAME [[gnu::noipa]]
#endif

// After a call, keeps it from being a tail call.
inline void StayOnStack() { asm volatile(""); }

inline void EmitRanges(const char* name, long count) {
  for (long i = 0; i < count; ++i) {
    nvtxRangePushA(name);
    nvtxRangePop();
  }
}

// Tells the test, which is reading our output, that the program has got this far.
inline void Say(const char* word) {
  puts(word);
  fflush(stdout);
}

[[noreturn]] inline void Hang() {
  for (;;) pause();
}

struct Scenario {
  std::string_view name;
  void (*run)();
};

// The program's path, and the arguments after the scenario's name.
inline const char* program_path;
inline char** arguments;

inline long NumberArgument(int index) { return strtol(arguments[index], nullptr, 10); }

inline int RunScenario(int argc, char** argv, std::initializer_list<Scenario> scenarios) {
  REQUIRE(argc > 1);
  program_path = argv[0];
  arguments = argv + 2;
  for (const Scenario& scenario : scenarios) {
    if (scenario.name != argv[1]) continue;
    scenario.run();
    return 0;
  }
  fprintf(stderr, "no scenario is called %s\n", argv[1]);
  return 98;
}
