// Stacks that the unwinder's cached rules cannot walk alone. It also runs on aarch64.
#include <sys/mman.h>

#include <stdexcept>
#include <string>

#include "tests/programs/odd_frames.h"
#include "tests/programs/scenario.h"

// Leaves junk in the registers that the frames outside it depend on.
OWN_FRAME void Innermost(uint64_t milliseconds) {
#ifdef __x86_64__
  asm volatile("mov $1, %%ebx; mov $1, %%r12d" : : : "rbx", "r12");
#else
  asm volatile("mov x19, 1; mov x20, 1" : : : "x19", "x20");
#endif
  Burn(milliseconds);
  usleep(20'000);
  try {
    throw std::runtime_error("caught");
  } catch (const std::runtime_error& error) {
    Say(error.what());
  }
}

OWN_FRAME void Middle(uint64_t milliseconds) {
  RegisterBasedFrame(milliseconds, Innermost);
  StayOnStack();
}

OWN_FRAME void OnlyLibunwind() {
  ScrambledFrame(250, Middle);
  StayOnStack();
}

// Fills the stack with return addresses that lead to the root, as a kernel's packing routines do.
OWN_FRAME void Decoy(uint64_t depth) {
  static volatile Callback self = Decoy;
  if (depth != 0) self(depth - 1);
  StayOnStack();
}

// Calls both from one place, so that nothing but the kernel's code tells the decoy from a caller.
OWN_FRAME void Driver(uint64_t milliseconds) {
  const uint64_t end = NowNs(CLOCK_THREAD_CPUTIME_ID) + milliseconds * 1'000'000;
  static volatile Callback functions[] = {Decoy, BlasKernel};
  for (size_t i = 0; NowNs(CLOCK_THREAD_CPUTIME_ID) < end; i = 1 - i) {
    asm volatile("" : "+r"(i));
    functions[i](i == 0 ? 2000 : 2'000'000);
  }
}

OWN_FRAME void WithoutTables() {
  ScrambledFrame(250, [](uint64_t milliseconds) { FrameWithoutTable(milliseconds, Driver); });
  StayOnStack();
}

namespace {

// Machine code that counts its argument down, in a frame of some size and with no frame pointer.
#ifdef __x86_64__
std::string Counter(char frame_bytes) {
  return std::string("\x48\x83\xEC") + frame_bytes +  // sub
         "\x48\xFF\xCF\x75\xFB"                       // dec, jnz
         "\x48\x83\xC4" +                             // add
         frame_bytes +
         "\xC3";
}
// The same, with a way out that looks like a switch: pop %rax, dec, jnz, jmp *%rax.
const std::string kOpaqueCounter = "\x58\x48\xFF\xCF\x75\xFB\xFF\xE0";
#else
std::string Words(std::initializer_list<uint32_t> words) {
  return {reinterpret_cast<const char*>(words.begin()), 4 * words.size()};
}
std::string Counter(uint32_t frame_bytes) {  // sub, subs, b.ne, add, ret
  return Words({0xD10003FF | frame_bytes << 10, 0xF1000400, 0x54FFFFE1,
                0x910003FF | frame_bytes << 10, 0xD65F03C0});
}
// The same, with a way out that looks like a switch: mov x1, x30, subs, b.ne, br x1.
const std::string kOpaqueCounter = Words({0xAA1E03E1, 0xF1000400, 0x54FFFFE1, 0xD61F0020});
#endif

char* const code = static_cast<char*>(
    mmap(nullptr, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));

Callback Generate(size_t offset, const std::string& bytes) {
  bytes.copy(code + offset, bytes.size());
  __builtin___clear_cache(code + offset, code + offset + bytes.size());
  return reinterpret_cast<Callback>(code + offset);
}

// A function would become the generated code's caller, even if it were inlined.
#define RUN_FOR_150_MS(generated)                                      \
  do {                                                                 \
    const Callback function = generated;                               \
    const uint64_t end = NowNs(CLOCK_THREAD_CPUTIME_ID) + 150'000'000; \
    while (NowNs(CLOCK_THREAD_CPUTIME_ID) < end) function(2'000'000);  \
  } while (false)

void ListInPerfMap(size_t offset, const char* name) {
  FILE* map = fopen(("/tmp/perf-" + std::to_string(getpid()) + ".map").c_str(), "a");
  REQUIRE(map != nullptr);
  fprintf(map, "%lx 40 %s\n", reinterpret_cast<uint64_t>(code + offset), name);
  fclose(map);
}

}  // namespace

OWN_FRAME void FirstCompiler() { RUN_FOR_150_MS(Generate(0, Counter(16))); }
// Other code at the same addresses, with a larger frame.
OWN_FRAME void SecondCompiler() { RUN_FOR_150_MS(Generate(0, Counter(48))); }

OWN_FRAME void WithPerfMap() {
  printf("%d\n", getpid());
  ListInPerfMap(0, "listed before it ran");
  RUN_FOR_150_MS(Generate(0, Counter(16)));
  RUN_FOR_150_MS(Generate(64, Counter(32)));
  RUN_FOR_150_MS(Generate(128, Counter(32)));
  usleep(300'000);
  ListInPerfMap(64, "_ZN4late4nameEv");
}

OWN_FRAME void Broken() {
  Burn(150);
  RUN_FOR_150_MS(Generate(0, kOpaqueCounter));
}

int main(int argc, char** argv) {
  const int status =
      RunScenario(argc, argv,
                  {{"only-libunwind", OnlyLibunwind},
                   {"without-tables", WithoutTables},
                   {"replaced-code", [] { FirstCompiler(), SecondCompiler(), StayOnStack(); }},
                   {"perf-map", WithPerfMap},
                   {"broken", Broken}});
  StayOnStack();
  return status;
}
