// Runs of small copies that one larger copy could replace.
#include <fmt/core.h>

#include "viewer-export/reports/advice/rule.h"
#include "viewer-export/base/quantities.h"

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
  int64_t end = 0;
  Evidence evidence;
};

class TinyCopies : public SiteRule<Evidence, ByThread<Run>> {
 public:
  // Any other step ends a run, since it may depend on the copies so far.
  void OnStep(const Step& step) override {
    Run& run = state_[step.begin.thread];
    if (!step.IsCopy() || step.work.count != 1 || step.work.bytes > kLargestTiny) return Close(run);
    if (step.work.label->direction != run.direction || step.begin.time - run.end > kLongestPause) {
      Close(run);
    }
    if (run.evidence.count++ == 0) {
      run.site = step.site;
      run.direction = step.work.label->direction;
      run.evidence.runs = 1;
    } else {
      run.evidence.cost += step.exposed;
    }
    run.evidence.bytes += step.work.bytes;
    run.end = step.end;
  }

 private:
  void EndProcess() override {
    for (auto& [thread, run] : state_) Close(run);
  }

  void Close(Run& run) {
    if (run.evidence.count >= kShortestRun) At(run.site).Merge(run.evidence);
    run = {};
  }
};

}  // namespace

std::unique_ptr<Rule> MakeTinyCopiesRule() { return std::make_unique<TinyCopies>(); }

}  // namespace gpuprof::advice
