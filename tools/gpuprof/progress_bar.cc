#include "tools/gpuprof/progress_bar.h"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <system_error>

#include "tools/gpuprof/terminal.h"
#include "viewer-export/base/progress.h"

namespace gpuprof {
namespace {

using Clock = std::chrono::steady_clock;
constexpr std::chrono::milliseconds kDelay{500}, kInterval{100};
constexpr size_t kCells = 30;

// Sorting and writing follow the last byte, so it never claims to be complete.
std::string Line(std::string_view doing, uint64_t done, uint64_t total, Clock::duration spent) {
  const uint64_t percent = std::min<uint64_t>(100 * done / std::max<uint64_t>(total, 1), 99);
  return fmt::format("{} [{:<{}}] {:2}% {} s", doing, std::string(kCells * percent / 100, '#'),
                     kCells, percent, spent / std::chrono::seconds(1));
}

void Paint(const std::stop_token& stop, const std::string& doing, uint64_t before, uint64_t total) {
  const Clock::time_point start = Clock::now();
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any alarm;
  const auto stopped = [&] { return stop.stop_requested(); };
  for (auto pause = kDelay; !alarm.wait_for(lock, stop, pause, stopped); pause = kInterval) {
    // A line that wraps cannot be erased.
    if (const size_t width = StatusWidth()) {
      const uint64_t done = trace_bytes_done - before;
      ShowStatus(Line(doing, done, total, Clock::now() - start).substr(0, width - 1));
    }
  }
  ShowStatus("");
}

}  // namespace

ProgressBar::ProgressBar(std::string_view doing, uint64_t bytes) {
  if (StatusWidth() == 0) return;
  try {
    painter_ = std::jthread(Paint, std::string(doing), trace_bytes_done.load(), bytes);
  } catch (const std::system_error&) {
    return;  // The work matters more than its bar.
  }
}

ProgressBar::ProgressBar(std::string_view doing, Traces traces)
    : ProgressBar(doing, BytesOf(traces)) {}

}  // namespace gpuprof
