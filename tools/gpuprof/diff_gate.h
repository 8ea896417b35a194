// `diff --fail-above`: its limits, its decision, and the words for that.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "viewer-export/reports/diff/diff.h"

namespace gpuprof {

struct PercentileLimit {
  Name range;  // Empty for the request's, until NameRanges.
  double percentile, percent;
};

struct GateLimits {
  // Gives `request` to those that name no range, and returns all. Throws Error if it is empty then.
  std::set<Name> NameRanges(Name request);

  std::optional<double> percent;  // For the totals.
  std::vector<PercentileLimit> percentiles;
};

// Of two limits for the same thing, the last counts. Throws UsageError.
GateLimits ParseGateLimits(const std::vector<std::string>& values);

struct GateInput {
  const Diff& diff;
  const DiffProfile& after;
  bool judges_waiting;
  std::span<const PercentileChange> percentiles;
  const std::map<Name, Latencies>&latencies_a, &latencies_b;
  std::string path_b;  // For a shell.
};

struct GateResult {
  static constexpr int kPassed = 0, kCannotJudge = 1, kFailed = 3;

  std::string_view Title() const;  // Empty if there was no limit.

  int status = kPassed;            // The highest of those of the limits.
  std::vector<std::string> lines;  // Not escaped.
};

GateResult ApplyGate(const GateLimits& limits, const GateInput& input);

}  // namespace gpuprof
