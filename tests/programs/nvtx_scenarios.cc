// NVTX from C++, and names of every awkward kind.
#include <fstream>
#include <nvtx3/nvtx3.hpp>
#include <string>
#include <thread>
#include <vector>

#include "tests/programs/scenario.h"

namespace {

struct Library {
  static constexpr const char* name = "library";
};

void Solve() { NVTX3_FUNC_RANGE_IN(Library); }

void CppWrappers() {
  const nvtx3::scoped_range outer{"scope", nvtx3::rgb{255, 0, 0}, nvtx3::payload{42}};
  for (int i = 0; i < 3; ++i) Solve();
  const nvtx3::unique_range_in<Library> moved{"unique"};
}

void AwkwardNames() {
  for (const char* name : {"quote\" back\\slash", "new\nline", "semi;colon, comma", "bad \xFF\xFE",
                           "", "=1+1", "</script>", "\x1b[31mred"}) {
    EmitRanges(name, 1);
  }
  EmitRanges(nullptr, 1);
  nvtxRangePushEx(nullptr);
  nvtxRangePop();
  EmitRanges(std::string(100'000, 'x').c_str(), 1);
  nvtxRangePushW(std::wstring(100'000, L'\u20ac').c_str());
  nvtxRangePop();
  char reused[] = "reused 0";
  for (; reused[7] < '3'; ++reused[7]) EmitRanges(reused, 1);
}

void PyTorchNames() {
  for (const char* name : {"aten::mm, seq = 7, op_id = 12", "aten::mm, seq = 8, op_id = 13",
                           "aten::mm, op_id = 14", "aten::mm, seq = 007", "seq = 5"}) {
    EmitRanges(name, 1);
  }
}

void PrintPeakMemory() {
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != "VmHWM:") {
  }
  status >> word;
  puts(word.c_str());
}

// Prints the peak resident memory, in KiB, after a quarter of the names and after all.
template <bool kRegistered>
void DistinctNames() {
  const long count = NumberArgument(0);
  for (long i = 1; i <= count; ++i) {
    const std::string name = "name " + std::to_string(i) + " of many, all of them different";
    nvtxEventAttributes_t attributes{NVTX_VERSION, NVTX_EVENT_ATTRIB_STRUCT_SIZE};
    attributes.messageType = kRegistered ? NVTX_MESSAGE_TYPE_REGISTERED : NVTX_MESSAGE_TYPE_ASCII;
    attributes.message.ascii = name.c_str();
    if (kRegistered)
      attributes.message.registered = nvtxDomainRegisterStringA(nullptr, name.c_str());
    nvtxRangePushEx(&attributes);
    nvtxRangePop();
    static const nvtxEventAttributes_t first = attributes;
    if (kRegistered && i == count) nvtxMarkEx(&first);
    if (i == count / 4 || i == count) PrintPeakMemory();
  }
}

void Threads() {
  std::vector<std::jthread> threads;
  threads.reserve(NumberArgument(0));
  for (long i = 0; i < NumberArgument(0); ++i)
    threads.emplace_back(EmitRanges, "work", NumberArgument(1));
}

void ShortThreads() {
  for (long i = 0; i < NumberArgument(0); ++i) std::thread(EmitRanges, "work", 1).join();
}

// Prints when, by CLOCK_MONOTONIC, each range was just inside and just outside its calls.
void TimedRanges() {
  EmitRanges("warm-up", 1);
  for (int i = 0; i < 6; ++i) {
    const uint64_t before = NowNs();
    nvtxRangePushA(std::to_string(i).c_str());
    const uint64_t inside = NowNs();
    usleep(100'000);
    const uint64_t least = NowNs() - inside;
    nvtxRangePop();
    printf("%lu %lu\n", least, NowNs() - before);
  }
}

}  // namespace

int main(int argc, char** argv) {
  return RunScenario(argc, argv,
                     {{"cpp", CppWrappers},
                      {"awkward-names", AwkwardNames},
                      {"pytorch-names", PyTorchNames},
                      {"distinct-names", DistinctNames<false>},
                      {"distinct-registered-names", DistinctNames<true>},
                      {"threads", Threads},
                      {"short-threads", ShortThreads},
                      {"timed", TimedRanges},
                      {"ranges", [] { EmitRanges("work", NumberArgument(0)); }}});
}
