// Waits for the GPU after which the host takes nothing from it, and only launches more work.
#include <fmt/core.h>

#include "viewer-export/reports/advice/rule.h"
#include "viewer-export/base/quantities.h"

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
  int64_t waited = 0, wait_end = 0;
  bool is_waiting = false;
  bool has_reason = false;  // It started work that shares host memory, and has not gone on since.
  bool has_waited = false;  // Since that work.
};

class NeedlessSync : public SiteRule<Evidence, ByThread<Thread>> {
 public:
  void OnStep(const Step& step) override {
    Thread& thread = state_[step.begin.thread];
    if (step.IsHostWait()) return Wait(thread, step);
    if (step.Role() == Role::kWait || step.NameHas("EventRecord")) return;

    const bool is_launch = step.Role() == Role::kLaunch || step.Role() == Role::kGraphLaunch;
    if (thread.is_waiting && is_launch && step.work.label != nullptr &&
        step.begin.time - thread.wait_end <= kLongestPause) {
      // Without the wait, the launch would have come earlier by its length at most.
      const int64_t cost = std::min(step.work.IdleBefore(), thread.waited);
      At(thread.site).Merge({1, static_cast<uint64_t>(cost), static_cast<uint64_t>(thread.waited)});
    }
    thread = {.has_reason = (thread.has_reason && !thread.has_waited) || NeedsWait(step)};
  }

 private:
  static void Wait(Thread& thread, const Step& step) {
    thread.has_waited = true;
    if (thread.has_reason) return;
    if (!std::exchange(thread.is_waiting, true)) thread.site = step.site;
    thread.waited += step.end - step.begin.time;
    thread.wait_end = step.end;
  }

  // Whether the host may have to wait for this step before it reads or reuses its own memory.
  static bool NeedsWait(const Step& step) {
    if (step.Role() == Role::kHostLaunch) return true;
    if (step.Role() == Role::kCopy && step.work.label == nullptr) return true;
    return step.work.touches_host && !step.is_blocking_copy;
  }
};

}  // namespace

std::unique_ptr<Rule> MakeNeedlessSyncRule() { return std::make_unique<NeedlessSync>(); }

}  // namespace gpuprof::advice
