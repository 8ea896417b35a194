#include "viewer-export/job/clock_chains.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "viewer-export/job/clock_bounds.h"

namespace gpuprof {
namespace {

using Point = ClockBounds::Point;

// Later sweeps take in the neighbours that came after a node in the first. There is a limit, since
// a rate that has changed could push the nodes of a cycle on for ever.
constexpr int kSweeps = 4;

// A node's correction to the clock of its chains' first node.
struct Line {
  double origin = 0, level = 0, drift = 0;

  double At(double time) const { return level + drift * (time - origin); }
  double Corrected(RunTime time) const { return Raw(time) + At(Raw(time)); }
  double Uncorrected(double time) const { return origin + (time - origin - level) / (1 + drift); }
};

// A link, from the view of one of its ends.
struct Neighbour {
  uint32_t node;
  const ClockLink* link;
};

// The links that lead to a node hold its correction up, and those from it hold it down.
enum Direction : uint8_t { kIn, kOut };
using Neighbours = std::array<std::vector<Neighbour>, 2>;

constexpr double SignOf(Direction direction) { return direction == kIn ? 1 : -1; }
RunTime OwnTime(const Precedence& p, Direction direction) {
  return direction == kIn ? p.after : p.before;
}
RunTime TheirTime(const Precedence& p, Direction direction) {
  return direction == kIn ? p.before : p.after;
}

struct Limit : Point {
  uint32_t node;  // That it comes from.
  const Precedence* precedence;
};

// The line that lies closest above or below `limits`, and the limit that it touches.
std::pair<Line, Limit> Closest(std::span<const Limit> limits, Direction direction) {
  const double sign = SignOf(direction);
  Line line;
  for (const Limit& limit : limits) line.origin += limit.time / limits.size();
  const auto level = [&](const Limit& limit, double drift) {
    return sign * (limit.correction - drift * (limit.time - line.origin));
  };
  const auto touched = [&](double drift) -> const Limit& {
    return *std::ranges::max_element(limits, {}, [&](auto& limit) { return level(limit, drift); });
  };
  // Of lines that lie equally close, the one with the least drift is the likeliest.
  constexpr double kCostOfDrift = 1e6;
  line.drift = Peak([&](double d) { return -level(touched(d), d) - kCostOfDrift * std::abs(d); },
                    -kMostDrift, kMostDrift);
  line.level = sign * level(touched(line.drift), line.drift);
  return {line, touched(line.drift)};
}

// Finds the likeliest line of each node.
class Estimate {
 public:
  struct Node {
    std::optional<Line> line;
    uint32_t chains = 0, group = 0;  // Each is named by the node that it began with.
    uint64_t doubt = 0;
  };

  Estimate(std::span<const Neighbours> neighbours, const ClockLinks& links)
      : neighbours_(neighbours), links_(links), nodes_(neighbours.size()) {
    std::vector<uint32_t> left(nodes_.size());
    for (uint32_t node = 0; node < left.size(); ++node) left[node] = node;
    std::ranges::stable_sort(left, {}, [&](uint32_t node) {
      const auto found = links.least_time.find(node);
      return found == links.least_time.end() ? INT64_MAX : found->second;
    });
    while (!left.empty()) {
      SpreadFrom(PlaceOne(left));
      std::erase_if(left, [&](uint32_t node) { return nodes_[node].line.has_value(); });
    }
  }

  const Node& operator[](uint32_t node) const { return nodes_[node]; }

 private:
  bool HasWaits(const ClockLink& link) const {
    return std::ranges::any_of(link.long_calls.points, [&](auto& p) { return links_.Waited(p); });
  }

  // What the placed neighbours allow, through the precedences that `accepts(neighbour, point)`.
  std::vector<Limit> Limits(uint32_t node, Direction direction, bool of_waits, auto accepts) const {
    std::vector<Limit> limits;
    for (const auto& [other, link] : neighbours_[node][direction]) {
      const Node& theirs = nodes_[other];
      if (!theirs.line) continue;
      for (const Precedence& point : (of_waits ? link->long_calls : link->all).points) {
        if ((of_waits && !links_.Waited(point)) || !accepts(theirs, point)) continue;
        const double own = Raw(OwnTime(point, direction));
        const double transit = of_waits ? SignOf(direction) * links_.Transit(point) : 0;
        const double correction = theirs.line->Corrected(TheirTime(point, direction)) - own;
        limits.push_back({{own, correction + transit}, other, &point});
      }
    }
    return limits;
  }

  // Places a node that none of those that are placed has kept waiting.
  uint32_t PlaceOne(std::span<const uint32_t> left) {
    for (const uint32_t node : left) {
      const auto limits = Limits(node, kOut, true, [](auto&, auto& p) { return p.is_sole; });
      if (limits.empty()) continue;
      PlaceByWaits(node, limits, kOut);
      return node;
    }
    for (const uint32_t node : left) {
      if (PlaceBetweenBounds(node)) return node;
    }
    nodes_[left[0]] = {Line(), left[0], left[0]};
    return left[0];
  }

  bool PlaceBetweenBounds(uint32_t node) {
    const auto any = [](auto&, auto&) { return true; };
    const auto lower = Limits(node, kIn, false, any), upper = Limits(node, kOut, false, any);
    if (lower.empty() && upper.empty()) return false;
    const Direction direction = lower.empty() ? kOut : kIn;
    auto [line, touched] = Closest(lower.empty() ? upper : lower, direction);
    const Line theirs = nodes_[touched.node].line.value_or(Line());
    if (!lower.empty() && !upper.empty()) {
      const Line top = Closest(upper, kOut).first;
      line = {line.origin, (line.level + top.At(line.origin)) / 2, (line.drift + top.drift) / 2};
    } else if (SignOf(direction) * (theirs.At(line.origin) - line.level) > 0) {
      line = theirs;  // Nothing speaks against the wall clock.
    }
    nodes_[node] = {line, nodes_[touched.node].chains, node};
    return true;
  }

  void PlaceByWaits(uint32_t node, std::span<const Limit> limits, Direction direction) {
    const auto [line, touched] = Closest(limits, direction);
    const Precedence& point = *touched.precedence;
    // The members of a collective leave together, however long it takes.
    double doubt = ClockLinks::kSlowestLatency + (point.is_meeting ? 0 : links_.Transit(point));
    // The call may have waited for a node that is not placed yet.
    if (!point.is_sole && AwaitsUnplaced(node)) doubt = std::max<double>(doubt, point.took);
    doubt += kMostDrift * TimeBeyond(node, limits);
    const Node& theirs = nodes_[touched.node];
    nodes_[node] = {line, theirs.chains, theirs.group,
                    std::max<uint64_t>(theirs.doubt, std::min<double>(doubt, kMaxDuration))};
  }

  bool AwaitsUnplaced(uint32_t node) const {
    return std::ranges::any_of(neighbours_[node][kIn], [&](const Neighbour& other) {
      return !nodes_[other.node].line && HasWaits(*other.link);
    });
  }

  // A line holds for about as long beyond its limits as they span. This is how much further the
  // node's transfers reach.
  double TimeBeyond(uint32_t node, std::span<const Limit> limits) const {
    const auto [first, last] = std::ranges::minmax(limits, {}, &Limit::time);
    double furthest = 0;
    for (const Direction direction : {kIn, kOut}) {
      for (const Neighbour& other : neighbours_[node][direction]) {
        for (const Precedence& point : other.link->all.points) {
          const double time = Raw(OwnTime(point, direction));
          furthest = std::max({furthest, first.time - time, time - last.time});
        }
      }
    }
    return std::max(0.0, furthest - (last.time - first.time));
  }

  // Places the nodes that wait for `seed`, those that wait for them, and so forth.
  void SpreadFrom(uint32_t seed) {
    const auto place = [&](uint32_t node) {
      const auto in_group = [&](auto& theirs, auto&) { return theirs.group == nodes_[seed].group; };
      PlaceByWaits(node, Limits(node, kIn, true, in_group), kIn);
    };
    std::vector<uint32_t> reached{seed};
    for (size_t i = 0; i < reached.size(); ++i) {
      for (const auto& [other, link] : neighbours_[reached[i]][kOut]) {
        if (nodes_[other].line || !HasWaits(*link)) continue;
        place(other);
        reached.push_back(other);
      }
    }
    for (int sweep = 1; sweep < kSweeps; ++sweep) {
      // Doubts from when neighbours were missing must not outlast that in a cycle.
      for (const uint32_t node : std::span(reached).subspan(1)) nodes_[node].doubt = 0;
      for (const uint32_t node : std::span(reached).subspan(1)) place(node);
    }
  }

  std::span<const Neighbours> neighbours_;
  const ClockLinks& links_;
  std::vector<Node> nodes_;
};

// For each node, the bounds that chains from node 0 (kIn) or to it (kOut) put on its correction.
// Each is kept as a precedence: `after` is its own time, and the lead is the signed bound.
std::vector<Tightest> Bounds(std::span<const Neighbours> neighbours, size_t most_points,
                             Direction direction) {
  const auto sign = static_cast<int64_t>(SignOf(direction));
  std::vector<Tightest> bounds(neighbours.size());
  const auto lead_at = [&](uint32_t node, RunTime time) {
    if (node == 0) return 0.0;
    const std::vector<Precedence>& points = bounds[node].points;
    const auto next = std::ranges::lower_bound(points, time, {}, &Precedence::after);
    const auto lead = [&](const Precedence& point) {
      return point.Lead() - kMostDrift * std::abs(point.after - time);
    };
    return std::max(lead(next == points.end() ? next[-1] : *next),
                    lead(next == points.begin() ? *next : next[-1]));
  };
  std::vector<uint32_t> reached{0};
  for (size_t i = 0; i < reached.size(); ++i) {
    for (const auto& [other, link] : neighbours[reached[i]][direction == kIn ? kOut : kIn]) {
      if (other == 0) continue;
      if (bounds[other].points.empty()) reached.push_back(other);
      for (const Precedence& point : link->all.points) {
        const RunTime own = OwnTime(point, direction), theirs = TheirTime(point, direction);
        const double lead = std::floor(lead_at(reached[i], theirs)) + sign * (theirs - own);
        bounds[other].Add({own + WholeTime(lead), own}, most_points);
      }
    }
  }
  return bounds;
}

}  // namespace

std::vector<ChainedClock> AlignChains(std::span<const ClockNode> nodes, const ClockLinks& links) {
  std::vector<Neighbours> neighbours(nodes.size());
  for (const auto& [ends, link] : links.all) {
    neighbours[ends.first][kOut].push_back({ends.second, &link});
    neighbours[ends.second][kIn].push_back({ends.first, &link});
  }
  const Estimate estimate(neighbours, links);
  const std::vector<Tightest> lower = Bounds(neighbours, links.most_points, kIn),
                              upper = Bounds(neighbours, links.most_points, kOut);

  std::vector<ChainedClock> clocks;
  for (uint32_t node = 0; node < nodes.size(); ++node) {
    const Estimate::Node& own = estimate[node];
    ChainedClock& clock = clocks.emplace_back(
        ChainedClock{{}, own.chains == estimate[0].chains, own.group, own.doubt});
    if (node == 0) clock.fit.emplace();
    if (node == 0 || (neighbours[node][kIn].empty() && neighbours[node][kOut].empty())) continue;

    const Line reference = clock.reaches_first ? estimate[0].line.value_or(Line()) : Line();
    ClockBounds bounds;
    const auto add = [&](RunTime time, std::optional<double> least, std::optional<double> most) {
      bounds.Add(time, reference.Uncorrected(own.line->Corrected(time)) - Raw(time), least, most);
    };
    for (const Precedence& point : lower[node].points) add(point.after, point.Lead(), {});
    for (const Precedence& point : upper[node].points) add(point.after, {}, -point.Lead());
    for (const RunTime time : {nodes[node].first, nodes[node].last}) add(time, {}, {});
    clock.fit = bounds.Fit(nodes[node].first, nodes[node].last, nodes[node].is_steered);
  }
  return clocks;
}

}  // namespace gpuprof
