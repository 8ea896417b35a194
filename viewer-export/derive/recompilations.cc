#include "viewer-export/derive/recompilations.h"

namespace gpuprof {
namespace {

// The phases of one compilation lie less than this apart, and have less than that at other lines.
constexpr int64_t kLongestPause = 50'000'000, kLeastElsewhere = 2'000'000;

// Follows one thread.
class CompileSweep {
 public:
  void Add(const ThreadMoment& moment) {
    const StackActivity& doing = moment.doing;
    if (doing.activity != ActivityKind::kCompiling) {
      if (moment.is_start_up || doing.site.Empty()) return;
      worked_ += moment.Duration();
      if (const auto line = lines_.find(doing.site); line != lines_.end()) {
        line->second.worked_here += moment.Duration();
        line->second.used_at = worked_;
      }
      return;
    }
    const auto [found, is_new] = lines_.try_emplace(doing.site, Line{.began_at = worked_});
    Line& line = found->second;
    const int64_t elsewhere = worked_ - line.began_at - line.worked_here;
    const bool is_another =
        elsewhere >= kLeastElsewhere || worked_ - line.began_at >= kLongestPause;
    if (is_another) {
      ++line.late.count;
      line.began_at = worked_;
      line.worked_here = 0;
    }
    if (line.late.count != 0) line.late.time += moment.Duration();
    line.late.library = doing.library.name;
    line.used_at = worked_;
    if (is_new) line.first_at = worked_;
  }

  void Finish(std::map<Name, Recompilations::Late>& sites) const {
    for (const auto& [site, line] : lines_) {
      if (line.late.count == 0 || line.used_at - line.first_at < worked_ - line.used_at) continue;
      sites[site] = std::max(sites[site], line.late);
    }
  }

 private:
  // Its times are readings of `worked_`.
  struct Line {
    int64_t first_at = 0, began_at = 0, used_at = 0;
    int64_t worked_here = 0;  // Since its latest compilation began.
    Recompilations::Late late{};
  };

  int64_t worked_ = 0;  // The thread's time outside compilers and start-up.
  std::map<Name, Line> lines_;
};

}  // namespace

void Recompilations::OnSample(const Sample& sample) {
  if (Raw(sample.stack) >= is_sampled_.size()) is_sampled_.resize(2 * Raw(sample.stack) + 1);
  is_sampled_[Raw(sample.stack)] = true;
}

bool Recompilations::Compiles() {
  for (uint32_t stack = 1; stack < is_sampled_.size(); ++stack) {
    if (!is_sampled_[stack]) continue;
    if (states_.TraitsOf(StackId{stack}).doing.activity == ActivityKind::kCompiling) return true;
  }
  return false;
}

void Recompilations::End() {
  if (!Compiles()) return;
  CompileSweep sweep;
  Tid tid{};
  states_.ForEach([&](const ThreadMoment& moment) {
    if (std::exchange(tid, moment.tid) != moment.tid) std::exchange(sweep, {}).Finish(sites_);
    // A compiler's own threads hold nobody up but the line that waits for them.
    if (states_.TraitsOf(moment.stack).has_user_code) sweep.Add(moment);
  });
  sweep.Finish(sites_);
}

void Recompilations::Merge(Fact& other) {
  for (const auto& [site, late] : static_cast<Recompilations&>(other).sites_) {
    sites_[site] = std::max(sites_[site], late);
  }
}

}  // namespace gpuprof
