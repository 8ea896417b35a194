#include "viewer-export/base/parallel.h"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <exception>
#include <system_error>
#include <thread>
#include <vector>

namespace gpuprof {
namespace {

// Each thread has its own buffers and open files, so this bounds memory and descriptors.
constexpr size_t kMaxThreads = 8;

size_t UsableCores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : kMaxThreads;
}

}  // namespace

void ParallelFor(size_t count, const std::function<void(size_t)>& work) {
  std::atomic<size_t> next = 0;
  std::atomic<bool> failed = false;
  std::exception_ptr failure;
  const auto take_items = [&] {
    try {
      for (size_t i = next++; i < count && !failed; i = next++) work(i);
    } catch (...) {
      if (!failed.exchange(true)) failure = std::current_exception();
    }
  };
  std::vector<std::jthread> threads;
  for (size_t i = 1; i < std::min({count, UsableCores(), kMaxThreads}); ++i) {
    try {
      threads.emplace_back(take_items);
    } catch (const std::system_error&) {
      break;  // Fewer threads do the same work.
    }
  }
  take_items();
  threads.clear();
  if (failure) std::rethrow_exception(failure);
}

}  // namespace gpuprof
