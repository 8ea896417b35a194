// Tells a loop that polls an event or a stream, which is a wait, from a query in passing, which
// allocators and watchdogs make several times for each launch. One for each thread.
#pragma once

#include <algorithm>
#include <cstdint>

#include "inject/cuda/call_table.h"
#include "inject/waits/polls.h"

namespace gpuprof::cuda {

// Follows the queries that found their work unfinished, with no other traced call between them.
// Times are in ticks.
class QueryLoop {
 public:
  // Call this from inside the query, since a loop takes its stack. `is_driver` and `effect` tell
  // which of the four queries it is, and `target` is its event or stream.
  void AddFailure(bool is_driver, CallTraits::Effect effect, const void* target,
                  const PollTimes& times, uint64_t millisecond) {
    if (failures_ == 0) first_ = times.first;
    targets_[failures_++ % std::size(targets_)] = target;
    held_[2 * is_driver + (effect == CallTraits::kQueriesStream)].Add(times);
    // Fewer queries than this take only microseconds, unless the loop sleeps.
    constexpr uint64_t kSpins = 8;
    is_confirmed_ |= failures_ >= kSpins || (failures_ >= 2 && times.last - first_ >= millisecond);
    if (!is_confirmed_) return;
    for (size_t i = 0; i < std::size(held_); ++i) {
      if (held_[i].count != 0) AddPolls(kSites[i], held_[i]);
      held_[i].count = 0;
    }
  }

  // Whether one of the latest failures was about `target`.
  bool Awaits(const void* target) const {
    const auto* end = targets_ + std::min<uint64_t>(failures_, std::size(targets_));
    return std::find(targets_, end, target) != end;
  }
  bool IsConfirmed() const { return is_confirmed_; }

  void End() {
    if (failures_ == 0) return;
    if (is_confirmed_) FlushPolls();
    failures_ = 0;
    is_confirmed_ = false;
    for (PollTimes& times : held_) times.count = 0;
  }

 private:
  static constexpr PollSite kSites[] = {{"cudaEventQuery", format::Api::kCudaRuntime},
                                        {"cudaStreamQuery", format::Api::kCudaRuntime},
                                        {"cuEventQuery", format::Api::kCudaDriver},
                                        {"cuStreamQuery", format::Api::kCudaDriver}};

  uint64_t failures_ = 0, first_ = 0;
  bool is_confirmed_ = false;
  const void* targets_[16] = {};
  PollTimes held_[std::size(kSites)] = {};
};

}  // namespace gpuprof::cuda
