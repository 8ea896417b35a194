// A program with its own protobuf, zstd and libunwind, and exceptions.
#define UNW_LOCAL_ONLY
#include <libunwind.h>
#include <zstd.h>

#include <stdexcept>

#include "collector/format/trace.pb.h"
#include "tests/programs/scenario.h"

int main() {
  size_t total = 0;
  while (NowNs(CLOCK_THREAD_CPUTIME_ID) < 300'000'000) {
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
}
