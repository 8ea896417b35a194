// Runs of small copies that one larger copy could replace.
#include <fmt/core.h>

#include "viewer-export/base/quantities.h"
#include "viewer-export/reports/advice/rule.h"

namespace gpuprof::advice {
namespace {

constexpr uint64_t kLargestTiny = 64 << 10;
constexpr uint64_t kShortestRun = 3;
constexpr int64_t kLongestPause = 1'000'000;

struct Evidence {
  static constexpr uint64_t kFewest = 100;

  uint64_t count = 0, cost = 0, bytes = 0, runs = 0;

  void Merge(const Evidence& other) {
    count += other.count;
    cost += other.cost;
    bytes += other.bytes;
    runs += other.runs;
  }
  std::string Message() const {
    return fmt::format(
        "{} copies of {} on average came in runs of about {} that start here. Each pays for a call "
        "of its own: all but the first of each run kept the GPU from other work for {}. Batch "
        "them: keep the data in one buffer, and copy that once.",
        count, ReadableBytes(bytes / count), (count + runs / 2) / runs, ReadableTime(cost));
  }
};

struct Run {
  Name site;
  format::Direction direction{};
  RunTime end{};
  Evidence evidence;
};

class TinyCopies : public SiteRule<Evidence, ByThread<Run>> {
 public:
  // Any other call ends a run, since it may depend on the copies so far.
  void OnHostCall(const HostCall& call) override {
    Run& run = state_[call.begin.thread];
    if (!call.IsCopy() || call.work.count != 1 || call.work.bytes > kLargestTiny) return Close(run);
    if (call.work.label->direction != run.direction || call.begin.time - run.end > kLongestPause) {
      Close(run);
    }
    if (run.evidence.count++ == 0) {
      run.site = call.site;
      run.direction = call.work.label->direction;
      run.evidence.runs = 1;
    } else {
      run.evidence.cost += call.exposed;
    }
    run.evidence.bytes += call.work.bytes;
    run.end = call.end;
  }

 private:
  void Settle() override {
    for (auto& [thread, run] : state_) Close(run);
  }

  void Close(Run& run) {
    if (run.evidence.count >= kShortestRun) At(run.site).Merge(run.evidence);
    run = {};
  }
};

}  // namespace

extern constexpr RuleSpec kTinyCopiesRule{"tiny-copies", MakeRule<TinyCopies>};

}  // namespace gpuprof::advice
