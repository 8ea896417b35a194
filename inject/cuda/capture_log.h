// Tells which GPU operations belong to a capture of ours, long after it has closed. For each
// capture it keeps the span of time and the span of correlation ids. Lock-free, for any thread, but
// only one thread at a time may call Open and Close.
#pragma once

#include <algorithm>
#include <atomic>

#include "collector/base/system.h"

namespace gpuprof::cuda {

class CaptureLog {
 public:
  // Times are monotonic.
  void Open(uint64_t time) {
    Capture& next = At(count_);
    next.begin = time;
    next.end = next.first_call = kNever;
    next.last_call = count_ == 0 ? 0 : At(count_ - 1).last_call.load();
    ++count_;
  }
  void Close(uint64_t time) { At(count_ - 1).end = time; }
  void Clear() { count_ = 0; }

  // A call with this correlation id was recorded.
  void NoteCall(uint64_t id) {
    const uint64_t count = count_;
    if (count == 0) return;
    Capture& latest = At(count - 1);
    for (uint64_t first = latest.first_call;
         id < first && !latest.first_call.compare_exchange_weak(first, id);) {
    }
    for (uint64_t last = latest.last_call;
         id > last && !latest.last_call.compare_exchange_weak(last, id);) {
    }
  }

  bool HoldsCall(uint64_t id) {
    return Overlaps(id, id, &Capture::first_call, &Capture::last_call);
  }
  bool OverlapsTime(uint64_t start, uint64_t end) {
    return Overlaps(start, end, &Capture::begin, &Capture::end);
  }

 private:
  struct Capture {
    std::atomic<uint64_t> begin, end, first_call, last_call;
  };
  using Bound = std::atomic<uint64_t> Capture::*;
  static constexpr uint64_t kRemembered = 1 << 15;

  Capture& At(uint64_t index) { return captures_[index % kRemembered]; }

  bool Overlaps(uint64_t from, uint64_t to, Bound low, Bound high) {
    const uint64_t count = count_, oldest = count - std::min(count, kRemembered / 2);
    uint64_t index = oldest;
    for (uint64_t limit = count; index < limit;) {
      const uint64_t middle = index + (limit - index) / 2;
      if (At(middle).*high < from) {
        index = middle + 1;
      } else {
        limit = middle;
      }
    }
    // An operation that is older than every remembered capture is kept rather than lost.
    return index < count && (At(index).*low <= to || (index == oldest && oldest != 0));
  }

  std::atomic<uint64_t> count_;
  Capture captures_[kRemembered];
};

}  // namespace gpuprof::cuda
