#include "viewer-export/analysis/verdict.h"

#include <fmt/core.h>

#include <algorithm>

#include "viewer-export/analysis/quantities.h"
#include "viewer-export/read/stack_names.h"

namespace gpuprof {
namespace {

constexpr size_t kGpuCosts = 5, kHostCosts = 3;
constexpr uint64_t kLeastPercent = 1;

std::string IdleWords(std::string_view cause) {
  if (cause == "host") return "idle, host in";
  if (cause == "launch_latency") return "idle, launching from";
  return cause == "stream_wait" ? "idle, awaiting a stream for" : "idle, cause unknown, ahead of";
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
      gpu_span_ += number("span_ns");
      gpu_busy_ += number("busy_ns");
      if (number("span_ns") != 0) {
        busy_percents_.push_back(100.0 * number("busy_ns") / number("span_ns"));
      }
      lanes_are_streams_ = table.FindColumn("stream").has_value();
    } else if (table.name == "idle") {
      const bool use_name = text("site").View() == kNoStackFrame && !text("name").Empty();
      gpu_[{IdleWords(text("cause").View()), text(use_name ? "name" : "site")}] +=
          number("idle_ns");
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

std::string Verdict::GpuHeadline() const {
  std::string share =
      fmt::format("GPU busy {:.1f}% of {}", 100.0 * gpu_busy_ / gpu_span_, ReadableTime(gpu_span_));
  if (busy_percents_.size() < 2) return share;
  const auto [least, most] = std::ranges::minmax(busy_percents_);
  return fmt::format("{} on {} {} ({:.0f}% to {:.0f}%)", share, busy_percents_.size(),
                     lanes_are_streams_ ? "streams" : "devices", least, most);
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
