#include "viewer-export/derive/short_delays.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <utility>
#include <vector>

namespace gpuprof {
namespace {

// Before any evidence, a delay is in a line with this chance, and half its usual share more.
constexpr double kChanceOfAnyLine = 0.1;

// Two standard deviations may be chance.
double BeyondChance(double count, double expected) {
  return std::max(0.0, count - expected - 2 * std::sqrt(expected));
}

}  // namespace

ShortDelays::ShortDelays(std::map<Line, int64_t> usual, int64_t steps)
    : usual_(std::move(usual)), steps_(steps) {
  for (const auto& [line, time] : usual_) usual_total_ += time;
}

double ShortDelays::UsualOf(Line line) const {
  const auto found = usual_.find(line);
  return found != usual_.end() ? 1.0 * found->second / steps_ : 0;
}

void ShortDelays::Add(const Delay& delay) {
  for (const auto& [line, count] : delay.samples) samples_[line] += count;
  rates_ += 1.0 / delay.period;
}

// Each delay is compared with all of these, so there must be few.
void ShortDelays::FindSuspects() {
  constexpr size_t kMostSuspects = 32;
  std::vector<std::pair<double, Line>> lines;
  lines.reserve(samples_.size());
  for (const auto& [line, count] : samples_)
    lines.emplace_back(BeyondChance(count, UsualOf(line) * rates_), line);
  std::ranges::sort(lines, std::greater());
  for (size_t i = kMostSuspects; i < lines.size(); ++i) samples_.erase(lines[i].second);
}

std::map<ShortDelays::Line, int64_t> ShortDelays::ShareOut(const Delay& delay,
                                                           bool was_added) const {
  // By line: its samples in this step, and in the others.
  std::map<Line, std::pair<double, double>> counts;
  for (const auto& [line, count] : delay.samples) counts[line].first = count;
  if (was_added) {
    for (const auto& [line, count] : samples_) counts[line].second = count - counts[line].first;
  }
  const double rates = was_added ? std::max(0.0, rates_ - 1.0 / delay.period) : 0;

  std::map<Line, double> logs;  // Of the odds against a line that nothing has shown.
  double highest = 0;
  for (const auto& [line, count] : counts) {
    const double usual = UsualOf(line), in_others = BeyondChance(count.second, usual * rates);
    if (count.first == 0 && in_others == 0) continue;
    const double prior = in_others + kChanceOfAnyLine + usual / (2.0 * UsualTime() + 1);
    // The usual steps may have just missed a sample there.
    const double at_least = usual + 0.5 * delay.period / steps_;
    logs[line] = std::log(prior) + count.first * std::log1p(delay.extra / at_least);
    highest = std::max(highest, logs[line]);
  }
  double all = std::exp(-highest);
  for (const auto& [line, log] : logs) all += std::exp(log - highest);
  std::map<Line, int64_t> parts;
  for (const auto& [line, log] : logs)
    parts[line] = static_cast<int64_t>(delay.extra * std::exp(log - highest) / all);
  return parts;
}

}  // namespace gpuprof
