// Waits for the GPU after which the host takes nothing from it, and only launches more work.
#include <fmt/core.h>

#include "viewer-export/base/quantities.h"
#include "viewer-export/reports/advice/rule.h"

namespace gpuprof::advice {
namespace {

using format::Role;

// A host that takes longer may be using the results in a way that leaves no CUDA call.
constexpr int64_t kLongestPause = 200'000;

struct Evidence {
  static constexpr uint64_t kFewest = 10;

  uint64_t count = 0, cost = 0, waited = 0;

  void Merge(const Evidence& other) {
    count += other.count;
    cost += other.cost;
    waited += other.waited;
  }
  std::string Message() const {
    return fmt::format(
        "{} synchronisations, which took {}, were followed by another launch with no result copied "
        "back. The GPU ran dry for {} because of them. A stream keeps its work in order, and "
        "cudaStreamWaitEvent orders two streams: remove the wait, unless the host reads the "
        "GPU's memory directly here.",
        count, ReadableTime(waited), ReadableTime(cost));
  }
};

struct Thread {
  // Waits that are yet to be judged by what follows. Several in a row count as one, the first.
  Name site;
  int64_t waited = 0;
  RunTime wait_end{};
  bool is_waiting = false;
  bool has_reason = false;  // It started work that shares host memory, and has not gone on since.
  bool has_waited = false;  // Since that work.
};

class NeedlessSync : public SiteRule<Evidence, ByThread<Thread>> {
 public:
  void OnHostCall(const HostCall& call) override {
    Thread& thread = state_[call.begin.thread];
    if (call.IsHostWait()) return Wait(thread, call);
    if (call.Role() == Role::kWait || cuda::RecordsEvent(*call.label)) return;

    const bool is_launch = call.Role() == Role::kLaunch || call.Role() == Role::kGraphLaunch;
    if (thread.is_waiting && is_launch && call.work.label != nullptr &&
        call.begin.time - thread.wait_end <= kLongestPause) {
      // Without the wait, the launch would have come earlier by its length at most.
      const int64_t cost = std::min(call.work.IdleBefore(), thread.waited);
      At(thread.site).Merge({1, static_cast<uint64_t>(cost), static_cast<uint64_t>(thread.waited)});
    }
    thread = {.has_reason = (thread.has_reason && !thread.has_waited) || NeedsWait(call)};
  }

 private:
  static void Wait(Thread& thread, const HostCall& call) {
    thread.has_waited = true;
    if (thread.has_reason) return;
    if (!std::exchange(thread.is_waiting, true)) thread.site = call.site;
    thread.waited += call.end - call.begin.time;
    thread.wait_end = call.end;
  }

  // Whether the host may have to wait for this call before it reads or reuses its own memory.
  static bool NeedsWait(const HostCall& call) {
    if (call.Role() == Role::kHostLaunch) return true;
    if (call.Role() == Role::kCopy && call.work.label == nullptr) return true;
    return call.work.touches_host && !call.is_blocking_copy;
  }
};

}  // namespace

extern constexpr RuleSpec kNeedlessSyncRule{"needless-sync", MakeRule<NeedlessSync>};

}  // namespace gpuprof::advice
