// A program with its own protobuf, zstd and libunwind, and exceptions. It works inside a frame that
// makes the profiler use its libunwind too.
#define UNW_LOCAL_ONLY
#include <libunwind.h>
#include <zstd.h>

#include <stdexcept>

#include "collector/format/trace.pb.h"
#include "tests/programs/odd_frames.h"
#include "tests/programs/scenario.h"

OWN_FRAME void Work(uint64_t cpu_ns) {
  size_t total = 0;
  while (NowNs(CLOCK_THREAD_CPUTIME_ID) < cpu_ns) {
    gpuprof::pb::Label label;
    label.set_name(std::string(1000, 'x'));
    const std::string bytes = label.SerializeAsString();
    char packed[2000];
    void* frames[32];
    try {
      throw std::length_error(bytes);
    } catch (const std::length_error&) {
      total = ZSTD_compress(packed, sizeof packed, bytes.data(), bytes.size(), 3) +
              unw_backtrace(frames, 32);
    }
  }
  EmitRanges("work", 1);
  printf("%zu\n", total);
  throw std::domain_error("through that frame");
}

int main() {
  try {
    ScrambledFrame(300'000'000, Work);
  } catch (const std::domain_error& error) {
    puts(error.what());
  }
}
