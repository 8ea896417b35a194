#include "viewer-export/export/diff_page/latency_charts.h"

#include <fmt/core.h>

#include <cmath>

#include "viewer-export/base/quantities.h"

namespace gpuprof {
namespace {

constexpr double kWidth = 600, kHeight = 260, kLeft = 64, kRight = 28, kTop = 10, kBottom = 26;
constexpr size_t kPoints = 120;

struct Point {
  double x;  // From 0 to 1.
  uint64_t duration;
};

// Durations go up a logarithmic scale, so that equal ratios look equal.
class Plot {
 public:
  Plot(uint64_t shortest, uint64_t longest)
      : low_(LogOf(shortest) - 0.1), high_(LogOf(longest) + 0.1) {
    const double decades = high_ - low_;
    for (int decade = 0; decade <= high_; ++decade) {
      for (int digit = 1; digit < 10; ++digit) {
        const bool is_shown =
            digit == 1 || decades < 0.8 || (decades < 3 && (digit == 2 || digit == 5));
        AddLevel(is_shown ? std::llround(digit * std::pow(10, decade)) : 0);
      }
    }
  }

  void AddTick(double x, std::string_view label) {
    body_ += fmt::format(R"(<path d="M{0:.1f} {1}V{2}"/><text x="{0:.1f}" y="{3}" )"
                         R"(text-anchor="middle">{4}</text>)",
                         X(x), kTop, kHeight - kBottom, kHeight - 8, label);
  }

  void AddLine(std::string_view side, const std::vector<Point>& points) {
    body_ += fmt::format(R"(<polyline class="{}" points=")", side);
    for (const auto [x, duration] : points)
      body_ += fmt::format("{:.1f},{:.1f} ", X(x), Y(duration));
    body_ += "\"/>";
  }

  void Write(std::string_view caption, Output& output) const {
    output << fmt::format(R"(<figure><figcaption>{0}</figcaption><svg viewBox="0 0 {1} {2}" )"
                          R"(role="img" aria-label="{0}">)",
                          caption, kWidth, kHeight)
           << body_ << "</svg></figure>\n";
  }

 private:
  static double LogOf(uint64_t duration) { return std::log10(std::max<uint64_t>(duration, 1)); }
  static double X(double x) { return kLeft + x * (kWidth - kLeft - kRight); }
  double Y(uint64_t duration) const {
    return kTop + (high_ - LogOf(duration)) / (high_ - low_) * (kHeight - kTop - kBottom);
  }

  void AddLevel(uint64_t duration) {
    if (duration == 0 || LogOf(duration) < low_ || LogOf(duration) > high_) return;
    body_ += fmt::format(R"(<path d="M{0} {1:.1f}H{2}"/><text x="{3}" y="{1:.1f}" dy="4" )"
                         R"(text-anchor="end">{4}</text>)",
                         kLeft, Y(duration), kWidth - kRight, kLeft - 6, ReadableTime(duration));
  }

  double low_, high_;
  std::string body_;
};

// The p99 has two *nines*.
std::vector<Point> ByPercentile(const Latencies& latencies, double most_nines) {
  const double nines = std::log10(latencies.Count());
  std::vector<Point> points;
  for (size_t i = 0; i <= kPoints; ++i) {
    const double at = nines * i / kPoints;
    points.push_back({at / most_nines, latencies.stats.Quantile(1 - std::pow(10, -at))});
  }
  return points;
}

std::vector<Point> OverTime(const Latencies& latencies, uint64_t extent) {
  std::vector<Point> points;
  latencies.in_order.ForEach([&](const Latencies::Instance& instance) {
    const double x =
        std::round(1.0 * (instance.start - latencies.first_start) / extent * kPoints) / kPoints;
    if (points.empty() || points.back().x < x) points.push_back({x, 0});
    points.back().duration = std::max(points.back().duration, instance.duration);
  });
  return points;
}

}  // namespace

void WriteLatencyCharts(const Latencies& before, const Latencies& after, Output& output) {
  const Plot empty(std::min(before.stats.Quantile(0), after.stats.Quantile(0)),
                   std::max(before.stats.Quantile(1), after.stats.Quantile(1)));

  Plot tail = empty;
  const double most_nines = std::max(2.0, std::log10(std::max(before.Count(), after.Count())));
  tail.AddTick(std::log10(2) / most_nines, "p50");
  for (int nines = 1; nines <= most_nines; ++nines) {
    tail.AddTick(nines / most_nines, fmt::format("p{:.9g}", 100 - std::pow(10, 2 - nines)));
  }
  tail.AddLine("before", ByPercentile(before, most_nines));
  tail.AddLine("after", ByPercentile(after, most_nines));
  tail.Write("Duration by percentile", output);

  Plot course = empty;
  const uint64_t extent = std::max({before.Extent(), after.Extent(), uint64_t{1}});
  for (const double x : {0.25, 0.5, 0.75, 1.0})
    course.AddTick(x, ReadableTime(std::llround(x * extent)));
  course.AddLine("before", OverTime(before, extent));
  course.AddLine("after", OverTime(after, extent));
  course.Write("The slowest of each moment, since the first began", output);
}

}  // namespace gpuprof
