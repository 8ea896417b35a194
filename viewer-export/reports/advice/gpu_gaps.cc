// The host leaves the GPU with nothing to do for long.
#include <fmt/core.h>

#include <algorithm>

#include "viewer-export/base/quantities.h"
#include "viewer-export/derive/idle_time.h"
#include "viewer-export/reports/advice/rule.h"

namespace gpuprof::advice {
namespace {

constexpr uint64_t kLongGap = 1'000'000;
constexpr size_t kMostFindings = 5;  // The `idle` report has the rest.

// For the states in which the line itself is not to blame: what the host did, and what to try.
std::pair<std::string_view, std::string_view> WordsForHost(State state) {
  switch (state) {
    case State::kGil:
      return {
          "waiting for the GIL",
          "`wall` names the thread and line that held it. Move that work to another process, or "
          "lower sys.setswitchinterval."};
    case State::kGc:
      return {"collecting garbage",
              "Call gc.freeze() after start-up, or raise the limits with gc.set_threshold."};
    case State::kRunnable:
      return {"waiting for a core", "Give each rank its own cores, or start fewer threads."};
    default:
      return {};
  }
}

std::string Message(const IdleRow& idle, bool is_imported) {
  const auto& [key, gaps, time, longest] = idle;
  const std::string evidence = gaps == 1
                                   ? fmt::format("once, for {}", ReadableTime(time))
                                   : fmt::format("{} times, for {} on average and {} at most", gaps,
                                                 ReadableTime(time / gaps), ReadableTime(longest));
  const Name name = key.place.name;
  const std::string range = name.Empty() ? "" : fmt::format(", in \"{}\"", name.View());
  if (key.place.kind == ActivityPlace::Kind::kBefore && is_imported) {
    return fmt::format("The GPU had nothing to run while the host was on its way here{}: {}. {}",
                       range, evidence, kNotInImportedFile);
  }
  if (key.place.kind == ActivityPlace::Kind::kBefore) {
    return fmt::format(
        "The GPU had nothing to run while the host was on its way here{}: {}. No sample shows "
        "where. Record with the `cpu` source to see that.",
        range, evidence);
  }
  if (const auto [doing, remedy] = WordsForHost(key.state); !doing.empty()) {
    return fmt::format("The GPU had nothing to run while the host was {} here: {}. {}", doing,
                       evidence, remedy);
  }
  if (key.is_in_mpi) {
    return fmt::format(
        "The GPU had nothing to run while the host was in {}: {}. If `ranks` shows waiting, mend "
        "the late rank. Otherwise launch the work that needs no message first.",
        key.call.View(), evidence);
  }
  return fmt::format(
      "The GPU had nothing to run while the host was here{}: {}. {} launch GPU work first, so that "
      "the two overlap.",
      range, evidence,
      gaps == 1 ? "If that is start-up, leave it out with --from. Otherwise"
                : "Prepare the next batch of work in another thread or process, or");
}

class GpuGapsRule : public Rule {
 public:
  explicit GpuGapsRule(Facts& facts)
      : idle_(facts.Get<IdleTime>(RowOptions())), is_imported_(IsImported(facts)) {}

  std::vector<Finding> Findings() const override {
    std::vector<Finding> findings;
    for (const IdleRow& row : idle_.Rows()) {
      if (row.key.cause == IdleCause::kHost && row.time / row.gaps >= kLongGap) {
        findings.push_back({row.key.place.site, row.time, Message(row, is_imported_)});
      }
    }
    std::ranges::sort(findings, [](const Finding& a, const Finding& b) {
      return std::tie(b.cost, a.site, a.message) < std::tie(a.cost, b.site, b.message);
    });
    findings.resize(std::min(findings.size(), kMostFindings));
    return findings;
  }

 private:
  const IdleTime& idle_;
  bool is_imported_;
};

}  // namespace

extern constexpr RuleSpec kGpuGapsRule{"gpu-gaps", MakeRule<GpuGapsRule>};

}  // namespace gpuprof::advice
