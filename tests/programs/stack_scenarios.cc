// Stacks that are hard to unwind, and work that deadlocks unwinders.
#include <alloca.h>
#include <dlfcn.h>
#include <execinfo.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <atomic>
#include <cstring>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "tests/programs/scenario.h"

// Each counts its argument down. The first has no unwind table and a junk frame pointer; the
// second's table is a lie.
extern "C" void SpinWithoutTables(uint64_t count, uint64_t junk);
extern "C" void SpinWithWrongTables(uint64_t count, uint64_t junk);
asm(R"(
  .macro spin
  push %rbp
  mov %rsi, %rbp
1:dec %rdi
  jnz 1b
  pop %rbp
  ret
  .endm
  .pushsection .text
  .type SpinWithoutTables, @function
SpinWithoutTables:
  spin
  .size SpinWithoutTables, .-SpinWithoutTables
  .type SpinWithWrongTables, @function
SpinWithWrongTables:
  .cfi_startproc
  .cfi_def_cfa %rbp, 16
  spin
  .cfi_endproc
  .size SpinWithWrongTables, .-SpinWithWrongTables
  .popsection
)");

OWN_FRAME void Innermost() { Burn(200); }

OWN_FRAME void Recurse(int depth) {
  depth == 0 ? Innermost() : Recurse(depth - 1);
  StayOnStack();
}

OWN_FRAME void CallGeneratedCode() {
  // push %rbp; mov %rsp,%rbp; 1: dec %rdi; jnz 1b; pop %rbp; ret
  constexpr char kCode[] = "\x55\x48\x89\xE5\x48\xFF\xCF\x75\xFB\x5D\xC3";
  void* page =
      mmap(nullptr, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  std::memcpy(page, kCode, sizeof kCode);
  while (NowNs(CLOCK_THREAD_CPUTIME_ID) < 250'000'000)
    reinterpret_cast<void (*)(long)>(page)(10'000'000);
}

namespace {

void Assembly() {
  void* guard = mmap(nullptr, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  uint64_t loop[2] = {reinterpret_cast<uint64_t>(loop), 0x1234};
  const uint64_t junk[] = {1, ~uint64_t{7}, 0x7FFFFFFFF000, reinterpret_cast<uint64_t>(guard),
                           loop[0]};
  while (NowNs(CLOCK_THREAD_CPUTIME_ID) < 300'000'000) {
    for (const uint64_t pointer : junk) {
      SpinWithoutTables(10'000'000, pointer);
      SpinWithWrongTables(10'000'000, pointer);
    }
  }
}

// Small stacks between guard pages, switched often.
void Fibres() {
  static ucontext_t scheduler, fibre;
  constexpr size_t kStack = 8192;
  auto* memory = static_cast<char*>(
      mmap(nullptr, kStack + 8192, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  mprotect(memory + 4096, kStack, PROT_READ | PROT_WRITE);
  getcontext(&fibre);
  fibre.uc_stack = {.ss_sp = memory + 4096, .ss_size = kStack};
  makecontext(
      &fibre,
      [] {
        Innermost();
        for (;;) swapcontext(&fibre, &scheduler);
      },
      0);
  for (int i = 0; i < 300'000; ++i) swapcontext(&scheduler, &fibre);
}

// The smallest stack there is, with under a kilobyte of it left.
void TinyStack() {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  REQUIRE(pthread_attr_setstacksize(&attributes, 16384) == 0);
  pthread_t thread;
  const auto body = [](void*) -> void* {
    EmitRanges("tiny", 1);
    pthread_attr_t own;
    char* low = nullptr;
    size_t size = 0;
    pthread_getattr_np(pthread_self(), &own);
    pthread_attr_getstack(&own, reinterpret_cast<void**>(&low), &size);
    asm volatile("" : : "r"(alloca(static_cast<char*>(__builtin_frame_address(0)) - low - 900)));
    Innermost();
    return nullptr;
  };
  nvtxInitialize(nullptr);
  NowNs();  // Lazy binding needs kilobytes.
  REQUIRE(pthread_create(&thread, &attributes, body, nullptr) == 0);
  pthread_join(thread, nullptr);
}

void* RunPlugin(const char* path, int milliseconds) {
  void* library = dlopen(path, RTLD_NOW);
  REQUIRE(library != nullptr);
  void* entry = dlsym(library, "PluginMain");
  reinterpret_cast<void (*)(int)>(entry)(milliseconds);
  Dl_info info;
  dladdr(entry, &info);
  dlclose(library);
  return info.dli_fbase;
}

void ReplacedLibrary() {
  Burn(150);
  usleep(100'000);  // For the profiler to have mapped all that it needs.
  void* first = RunPlugin(arguments[0], 100);
  printf("same address: %d\n", first == RunPlugin(arguments[1], 300));
}

// Everything that takes the loader's, the allocator's or the C++ runtime's locks, at once.
void Stress() {
  std::atomic<bool> done = false;
  void (*const loops[])() = {
      [] { RunPlugin(arguments[0], 0); },
      [] { RunPlugin(arguments[1], 0); },
      [] {
        try {
          throw std::runtime_error("caught");
        } catch (const std::runtime_error& error) {
          REQUIRE(error.what()[0] == 'c');
        }
      },
      [] {
        void* frames[32];
        REQUIRE(backtrace(frames, 32) > 2);
      },
      [] { std::vector<std::string>(64, std::string(NowNs() % 5000, 'x')).clear(); },
      [] { std::thread(EmitRanges, "short", 1).join(); }};
  std::vector<std::jthread> threads;
  for (const auto loop : loops) {
    threads.emplace_back([&done, loop] {
      while (!done) loop();
    });
  }
  for (int i = 0; i < 2000; ++i) std::thread(EmitRanges, "counted", 1).join();
  usleep(200'000);
  done = true;
}

}  // namespace

int main(int argc, char** argv) {
  const int status = RunScenario(argc, argv,
                                 {{"assembly", Assembly},
                                  {"generated-code", CallGeneratedCode},
                                  {"fibres", Fibres},
                                  {"tiny-stack", TinyStack},
                                  {"recursion", [] { Recurse(10'000); }},
                                  {"replaced-library", ReplacedLibrary},
                                  {"stress", Stress}});
  StayOnStack();
  return status;
}
