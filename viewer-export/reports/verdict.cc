#include "viewer-export/reports/verdict.h"

#include <fmt/core.h>

#include <algorithm>

#include "viewer-export/derive/idle_causes.h"
#include "viewer-export/base/quantities.h"
#include "viewer-export/symbols/stack_names.h"

namespace gpuprof {
namespace {

constexpr size_t kGpuCosts = 5, kHostCosts = 3;
constexpr uint64_t kLeastPercent = 1;

std::string IdleWords(std::string_view cause, std::string_view waited_for) {
  if (cause == "host") return "idle, host in";
  if (cause == "launch_latency") return "idle, launching from";
  if (cause != "stream_wait") return "idle, cause unknown, ahead of";
  return fmt::format("idle, awaiting a stream{} for",
                     waited_for.ends_with(kInferredMark) ? kInferredMark : "");
}

template <typename Costs>
Verdict::Section Largest(std::string headline, uint64_t whole, const Costs& costs, size_t most) {
  Verdict::Section section{std::move(headline), whole};
  for (const auto& [key, time] : costs) {
    if (time != 0 && time >= whole / 100 * kLeastPercent) {
      section.costs.push_back({time, key.first, key.second});
    }
  }
  std::ranges::stable_sort(section.costs, std::greater(), &Verdict::Cost::time);
  section.costs.resize(std::min(most, section.costs.size()));
  return section;
}

}  // namespace

void Verdict::Add(const Table& table) {
  for (const Row& row : table.rows) {
    const auto number = [&](std::string_view column) { return table.NumberAt(row, column); };
    const auto text = [&](std::string_view column) { return table.NameAt(row, column); };
    if (table.name == "gpu") {
      AddLane(table, row);
    } else if (table.name == "idle") {
      const bool use_name = text("site").View() == kNoStackFrame && !text("name").Empty();
      gpu_[{IdleWords(text("cause").View(), text("waited_for").View()),
            text(use_name ? "name" : "site")}] += number("idle_ns");
    } else if (table.name == "kernels") {
      gpu_[{"kernel", text("name")}] += number("total_ns");
    } else if (table.name == "memcpy") {
      const std::string_view kind = text("kind").View(), memory = text("host_memory").View();
      std::string words = kind == "memset" ? "memsets" : fmt::format("copies {}", kind);
      if (memory != "none" && memory != "unknown") words += fmt::format(", {}", memory);
      gpu_[{words, Name()}] += number("total_ns");
    } else if (table.name == "nvtx" || table.name == "ops" || table.name == "cpu") {
      Costs& costs = table.name == "nvtx" ? ranges_ : table.name == "ops" ? operators_ : cpu_;
      costs[{"", text("name")}] += number("self_ns");
    } else {
      return;
    }
  }
}

// A GPU that ranks share has a row for each of them, and counts once.
void Verdict::AddLane(const Table& table, const Row& row) {
  const uint64_t ranks = table.NumberAt(row, "gpu_ranks");
  const bool is_whole_gpu = ranks != 0;
  if (is_whole_gpu && !gpus_.insert(table.NameAt(row, "gpu_id")).second) return;
  if (!is_whole_gpu) lanes_ = table.FindColumn("stream") ? "streams" : "devices, by process";
  const uint64_t span = table.NumberAt(row, is_whole_gpu ? "gpu_span_ns" : "span_ns");
  const uint64_t busy = table.NumberAt(row, is_whole_gpu ? "gpu_busy_ns" : "busy_ns");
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
  return headline;
}

std::vector<Verdict::Section> Verdict::Sections() const {
  std::vector<Section> sections;
  if (gpu_span_ != 0) sections.push_back(Largest(GpuHeadline(), gpu_span_, gpu_, kGpuCosts));
  const auto add = [&](std::string_view subject, const Costs& costs) {
    uint64_t whole = 0;
    for (const auto& [key, time] : costs) whole += time;
    if (whole == 0) return;
    sections.push_back(
        Largest(fmt::format("{} {}", subject, ReadableTime(whole)), whole, costs, kHostCosts));
  };
  // With a GPU, the host's ranges mostly show where it waited for that.
  if (gpu_span_ == 0) {
    add("Time in ranges", ranges_);
    add("Time in operators", operators_);
  }
  add("CPU time", cpu_);
  return sections;
}

}  // namespace gpuprof
