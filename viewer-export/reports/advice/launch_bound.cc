// Stretches in which the GPU finishes short kernels faster than the host launches them.
#include <fmt/core.h>

#include "viewer-export/base/quantities.h"
#include "viewer-export/reports/advice/rule.h"

namespace gpuprof::advice {
namespace {

constexpr int64_t kLongestKernel = 50'000;
constexpr int64_t kLongestGap = 250'000;  // A longer one is not the cost of a launch.
constexpr uint64_t kShortestStretch = 20;

struct Evidence {
  static constexpr uint64_t kFewest = 100;

  uint64_t count = 0, cost = 0, busy = 0, stretches = 0;

  void Merge(const Evidence& other) {
    count += other.count;
    cost += other.cost;
    busy += other.busy;
    stretches += other.stretches;
  }
  std::string Message() const {
    return fmt::format(
        "{} kernels of {} on average, in {} stretch{}, ran faster than the host launched them: the "
        "GPU worked for {} and waited {} for launches, longest for those made here. Launch less "
        "often: fuse the kernels, give each more work, or replay them as a CUDA graph.",
        count, ReadableTime(busy / count), stretches, stretches == 1 ? "" : "es",
        ReadableTime(busy), ReadableTime(cost));
  }
};

struct Stretch {
  Evidence evidence;
  std::unordered_map<Name, uint64_t> cost_by_site;
};

class LaunchBound : public SiteRule<Evidence, ByThread<Stretch>> {
 public:
  void OnHostCall(const HostCall& call) override {
    Stretch& stretch = state_[call.begin.thread];
    if (call.IsHostWait() || call.is_blocking_copy || call.IsDownload() ||
        call.Role() == format::Role::kAllocate || call.Role() == format::Role::kFree ||
        call.Role() == format::Role::kGraphLaunch) {
      return Close(stretch);
    }
    if (call.Role() != format::Role::kLaunch) return;

    const CallWork& kernel = call.work;
    if (kernel.label == nullptr || kernel.end - kernel.start > kLongestKernel)
      return Close(stretch);
    if (kernel.IdleBefore() > kLongestGap) Close(stretch);
    // The gap before a stretch has another cause, as has one before a kernel already queued.
    if (stretch.evidence.count++ != 0 && call.end > kernel.earlier_end) {
      stretch.evidence.cost += kernel.IdleBefore();
      stretch.cost_by_site[call.site] += kernel.IdleBefore();
    }
    stretch.evidence.busy += kernel.end - kernel.start;
  }

 private:
  void Settle() override {
    for (auto& [thread, stretch] : state_) Close(stretch);
  }

  void Close(Stretch& stretch) {
    Evidence& evidence = stretch.evidence;
    if (evidence.count >= kShortestStretch && evidence.cost > evidence.busy) {
      const auto costliest =
          std::ranges::max_element(stretch.cost_by_site, [](const auto& a, const auto& b) {
            return std::tie(a.second, b.first) < std::tie(b.second, a.first);
          });
      evidence.stretches = 1;
      At(costliest->first).Merge(evidence);
    }
    stretch = {};
  }
};

}  // namespace

extern constexpr RuleSpec kLaunchBoundRule{"launch-bound", MakeRule<LaunchBound>};

}  // namespace gpuprof::advice
