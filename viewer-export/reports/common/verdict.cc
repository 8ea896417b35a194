#include "viewer-export/reports/common/verdict.h"

#include <fmt/core.h>

#include <algorithm>

#include "viewer-export/base/quantities.h"
#include "viewer-export/job/step_series.h"

namespace gpuprof {
namespace {

constexpr size_t kLeadingCosts = 5, kHostCosts = 3;
constexpr int64_t kShortestStep = 10'000;
constexpr uint64_t kLeastPercent = 1;
constexpr uint64_t kLeastWaitingPercent = 3;  // From there, a late rank can be a finding.

bool IsNotable(uint64_t part, uint64_t whole) { return part != 0 && part >= whole / 10; }

}  // namespace

void Verdict::AddSteps(const StepSeries& series) {
  if (series.steps.size() < 2) return;
  uint64_t slow = 0, lost = 0, in_warm_up = 0;
  for (uint64_t step = 0; step < series.steps.size(); ++step) {
    const int64_t duration = series.steps[step].Duration();
    if (step < series.warm_up) in_warm_up += duration;
    if (!series.IsSlow(step)) continue;
    ++slow;
    lost += duration - series.median;
  }
  steps_headline_ = fmt::format("{}, median {}", series.Describe(), ReadableTime(series.median));
  // The turns that seem slow are then those which hold the rest of the real step.
  if (series.marker.Empty() && series.median < kShortestStep) {
    steps_headline_ += "; probably an inner loop, so put a range around the real step";
    return;
  }
  if (series.warm_up != 0) {
    steps_headline_ += fmt::format("; {} warm-up step{} took {}", series.warm_up,
                                   series.warm_up == 1 ? "" : "s", ReadableTime(in_warm_up));
  }
  if (slow != 0) {
    steps_headline_ +=
        fmt::format("; {} slow step{} lost {}", slow, slow == 1 ? "" : "s", ReadableTime(lost));
  }
}

// A GPU that ranks share has a lane for each of them, and counts once.
void Verdict::AddLane(const LaneTimes& lane, GpuScope scope) {
  // A stream knows nothing of the computation on the others.
  if (!scope.by_stream) exposed_communication_ += lane.ExposedCommunication();
  lane_spans_ += lane.Span();
  gpu_copying_ += lane.In(GpuState::kCopy);
  if (!scope.with_other_processes) {
    lanes_ = scope.by_stream ? "streams" : "devices, by process";
  } else if (!gpus_.insert(lane.lane.gpu.id).second) {
    return;
  }
  const auto [span, busy, ranks] = lane.OfWholeGpu();
  gpu_span_ += span;
  gpu_busy_ += busy;
  if (span != 0) busy_percents_.push_back(100.0 * busy / span);
  most_ranks_ = std::max(most_ranks_, ranks);
}

std::string Verdict::GpuHeadline() const {
  std::string headline =
      fmt::format("GPU busy {:.1f}% of {}", 100.0 * gpu_busy_ / gpu_span_, ReadableTime(gpu_span_));
  const bool are_several = busy_percents_.size() > 1;
  if (are_several) {
    const auto [least, most] = std::ranges::minmax(busy_percents_);
    headline +=
        fmt::format(" on {} {} ({:.0f}% to {:.0f}%)", busy_percents_.size(), lanes_, least, most);
  }
  if (most_ranks_ > 1) {
    headline += fmt::format(", shared by {}{} ranks", are_several ? "up to " : "", most_ranks_);
  }
  // Ranks that share a GPU each count its idle time.
  if (most_ranks_ <= 1 && IsNotable(starved_, gpu_span_)) {
    headline += fmt::format("; {:.1f}% waiting for the host", 100.0 * starved_ / gpu_span_);
  }
  if (exposed_communication_ != 0 && exposed_communication_ >= lane_spans_ / 100 * kLeastPercent) {
    headline += fmt::format("; {:.1f}% of the time ({}) is exposed communication",
                            100.0 * exposed_communication_ / lane_spans_,
                            ReadableTime(exposed_communication_));
  }
  return headline;
}

// It is left out if nearly all is computing.
std::string Verdict::CpuRemark() const {
  const uint64_t whole = TotalOf(Topic::kCpu);
  std::vector<std::pair<uint64_t, ActivityKind>> notable;
  for (const auto& [activity, time] : activities_) {
    if (IsNotable(time, whole)) notable.emplace_back(time, activity);
  }
  if (notable.size() == 1 && notable[0].second == ActivityKind::kComputing) return "";
  std::ranges::sort(notable, std::greater());
  std::string remark;
  for (const auto& [time, activity] : notable) {
    remark += fmt::format("{} {:.0f}% {}", remark.empty() ? ":" : ",", 100.0 * time / whole,
                          ActivityName(activity));
  }
  return remark;
}

std::string Verdict::CommunicationRemark() const {
  if (waiting_ == 0) return "";
  std::string remark = fmt::format(", {} of it waiting", ReadableTime(waiting_));
  const auto [rank, caused, unseen] = latest_rank_;
  // Among equals, each rank is the last now and then.
  if (3 * caused > 2 * waiting_ && IsNotable(waiting_, TotalOf(Topic::kCommunication))) {
    remark += fmt::format("; rank {} caused {} of that", rank, ReadableTime(caused));
    if (IsNotable(unseen, caused))
      remark += fmt::format(", but its recording began {} late", ReadableTime(unseen));
  }
  return remark;
}

std::vector<Verdict::Cost> Verdict::CostsOf(Topic topic) const {
  std::vector<Cost> costs;
  for (const auto& [item, time] : costs_[Raw(topic)]) costs.push_back({item, time});
  const auto& imports = imports_[Raw(topic)];
  if (imports.empty()) return costs;
  uint64_t all = 0;
  for (const auto& [place, time] : imports) all += time;
  const auto& [place, most] =
      *std::ranges::max_element(imports, {}, [](const auto& entry) { return entry.second; });
  const auto& [library, site] = place;
  const std::string what =
      fmt::format("importing{}{}{} at", IsNotable(all - most, all) ? ", most of all" : "",
                  library.Empty() ? "" : " ", library.View());
  costs.push_back({{what, site}, all});
  return costs;
}

uint64_t Verdict::TotalOf(Topic topic) const {
  uint64_t total = others_[Raw(topic)];
  for (const auto& [item, time] : costs_[Raw(topic)]) total += time;
  for (const auto& [place, time] : imports_[Raw(topic)]) total += time;
  return total;
}

Verdict::Section Verdict::Largest(Topic topic, std::string headline, uint64_t whole,
                                  size_t most) const {
  Section section{topic, std::move(headline), whole};
  for (const Cost& cost : CostsOf(topic)) {
    if (cost.time != 0 && cost.time >= whole / 100 * kLeastPercent) section.costs.push_back(cost);
  }
  std::ranges::stable_sort(section.costs, std::greater(), &Cost::time);
  section.costs.resize(std::min(most, section.costs.size()));
  return section;
}

std::vector<Verdict::Section> Verdict::Sections() const {
  using enum Topic;
  std::vector<Section> sections;
  const bool is_service = !requests_headline_.empty();
  if (is_service) {
    sections.push_back(Largest(kRequests, requests_headline_, requests_extra_, kLeadingCosts));
  }
  // What is a trifle beside the largest of these gets no section.
  const uint64_t longest = std::max({gpu_span_, TotalOf(kWall), TotalOf(kRanges)});
  if (gpu_span_ != 0) sections.push_back(Largest(kGpu, GpuHeadline(), gpu_span_, kLeadingCosts));
  const auto add = [&](Topic topic, std::string_view words, std::string_view remark = {},
                       size_t most = kHostCosts) {
    const uint64_t whole = TotalOf(topic);
    const bool may_go = topic == kOpenMp || topic == kOperators || topic == kCommunication;
    if (whole == 0 || (may_go && whole < longest / 100 * kLeastPercent)) return;
    sections.push_back(
        Largest(topic, fmt::format("{} {}{}", words, ReadableTime(whole), remark), whole, most));
  };
  // A service's main thread mostly waits for requests, and their ranges overlap.
  if (!is_service) {
    add(kWall, "Wall time",
        leaders_ == 1 ? " in the main thread" : fmt::format(" in {} main threads", leaders_),
        gpu_span_ == 0 ? kLeadingCosts : kHostCosts);
  }
  add(kOpenMp, "OpenMP regions", " in all their threads");
  if (!sections.empty() && sections.back().topic == kOpenMp && sections.back().costs.empty()) {
    sections.pop_back();
  }
  // With a GPU, the host's ranges mostly show where it waited for that.
  if (gpu_span_ == 0) {
    if (!is_service) add(kRanges, "Time in ranges");
    add(kOperators, "Time in operators");
  }
  add(kCpu, "CPU time", CpuRemark());
  add(kCommunication, "MPI and NCCL calls", CommunicationRemark());
  if (!steps_headline_.empty() && !is_service) sections.push_back({kSteps, steps_headline_, 0});
  return sections;
}

std::vector<std::string_view> Verdict::Evidence() const {
  const uint64_t wall = TotalOf(Topic::kWall), communication = TotalOf(Topic::kCommunication);
  // Of all ranks. An imported trace has no wall time, and may have no GPU.
  const uint64_t whole = gpu_span_ != 0 ? lane_spans_ : wall;
  const std::pair<std::string_view, bool> reports[] = {
      {"tail", true},
      {"ranks", waiting_ != 0 && waiting_ >= whole / 100 * kLeastWaitingPercent},
      {"idle", IsNotable(gpu_span_ - gpu_busy_, gpu_span_)},
      {"kernels", true},
      {"memcpy", IsNotable(gpu_copying_, lane_spans_)},
      {"mpi", IsNotable(communication, whole)},
      {"nvtx", true},
      {"ops", true},
      {"blocked", requests_headline_.empty() && IsNotable(blocked_, wall)},
      {"libraries", !CpuRemark().empty()},
      {"cpu", true},
      {"api", true}};
  std::vector<std::string_view> names;
  for (const auto& [name, bears] : reports) {
    if (bears) names.push_back(name);
  }
  return names;
}

}  // namespace gpuprof
