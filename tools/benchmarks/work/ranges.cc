// ranges ROUNDS [THREADS [PAUSE_MS [distinct]]]: each thread pushes and pops ROUNDS empty ranges,
// after one named "first" and a pause. With `distinct`, no two of a thread have the same name.
#include <nvtx3/nvToolsExt.h>
#include <unistd.h>

#include <atomic>
#include <barrier>
#include <string>
#include <thread>
#include <vector>

#include "tools/benchmarks/work/stopwatch.h"

namespace {

void Loop(long rounds, bool distinct) {
  for (long round = 0; round < rounds; ++round) {
    if (distinct) {
      nvtxRangePushA(("batch " + std::to_string(round) + " of the input").c_str());
    } else {
      nvtxRangePushA("inner_region");
    }
    nvtxRangePop();
  }
}

}  // namespace

int main(int count, char** words) {
  const auto number = [&](int i, long otherwise) {
    return i < count ? std::stol(words[i]) : otherwise;
  };
  const long rounds = number(1, 1), threads = number(2, 1);
  const bool distinct = count > 4;
  nvtxRangePushA("first");
  nvtxRangePop();
  usleep(1000 * number(3, 0));

  const bench::Stopwatch stopwatch;
  std::atomic<int64_t> workers_cpu_ns = 0;
  {
    std::barrier finished(threads);  // So that all are alive at once.
    std::vector<std::jthread> workers;
    for (long i = 1; i < threads; ++i) {
      workers.emplace_back([&] {
        Loop(rounds, distinct);
        finished.arrive_and_wait();
        workers_cpu_ns += bench::Now(CLOCK_THREAD_CPUTIME_ID);
      });
    }
    Loop(rounds, distinct);
    finished.arrive_and_wait();
  }
  stopwatch.Print(rounds, workers_cpu_ns);
}
