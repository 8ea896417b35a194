#include "tools/gpuprof/diff_gate.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "collector/setting_values.h"
#include "tools/gpuprof/messages.h"
#include "viewer-export/base/error.h"
#include "viewer-export/base/quantities.h"
#include "viewer-export/export/escape.h"
#include "viewer-export/export/readable.h"

namespace gpuprof {
namespace {

constexpr size_t kLongestName = 100;  // In a message.
constexpr double kHigherLoad = 1.25;

std::optional<double> NumberIn(std::string_view text) {
  text = Trim(text);
  double number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  const bool is_whole = error == std::errc() && end == text.data() + text.size();
  return is_whole && std::isfinite(number) && number >= 0 ? std::optional(number) : std::nullopt;
}

std::optional<double> PercentIn(std::string_view text) {
  text = Trim(text);
  if (text.ends_with('%')) text.remove_suffix(1);
  return NumberIn(text);
}

std::optional<double> PercentileIn(std::string_view typed) {
  const std::string text = Normalize(typed);
  if (text == "median") return 50;
  const auto number = text.starts_with('p') ? NumberIn(text.substr(1)) : std::nullopt;
  return number > 0 && number < 100 ? number : std::nullopt;
}

// "grew by 2.00 ms (20.0%), from 10.0 ms to 12.0 ms"
std::string DescribeChange(uint64_t before, uint64_t after) {
  if (before == 0) return "is new, with " + ReadableTime(after);
  const uint64_t size = std::max(before, after) - std::min(before, after);
  return fmt::format("{} by {} ({:.1f}%), from {} to {}", after < before ? "fell" : "grew",
                     ReadableTime(size), 100.0 * size / before, ReadableTime(before),
                     ReadableTime(after));
}

std::string Describe(const Change& change) {
  return DescribeChange(change.before.time, change.after.time);
}

std::string Describe(const PercentileChange& change) {
  return fmt::format("the {} of '{}' {}", change.PercentileName(), change.range.View(),
                     DescribeChange(change.before, change.after));
}

std::string DescribeCause(const RowChange& row) {
  const auto brief = [](Name name) { return ShortenCode(TerminalText(name.View()), kLongestName); };
  const auto& [domain, name, site] = row.key;
  const bool has_children = row.self.after.time != row.shown.after.time;
  return fmt::format("  {}{}{}{} {}", has_children ? "the self time of " : "", brief(name),
                     domain.Empty() ? "" : " in " + brief(domain),
                     site.text.Empty() ? "" : " at " + brief(site.text), Describe(row.self));
}

std::string FlagOf(Name range, double percentile, double percent) {
  return fmt::format("--fail-above {}:p{:g}={:g}%", ShellWord(range.View()), percentile, percent);
}

class Gate {
 public:
  explicit Gate(const GateInput& input) : input_(input) {}

  void JudgeTotals(double percent, bool has_percentiles) {
    if (std::ranges::all_of(input_.after.rows, [](const auto& rows) { return rows.empty(); })) {
      return Conclude(GateResult::kCannotJudge,
                      "--fail-above has nothing to judge, as B has no rows; check --report, "
                      "--from, --to and the sources that were recorded");
    }
    const Diff& diff = input_.diff;
    const std::string flag = fmt::format("--fail-above {:g}%", percent);
    bool failed = false;
    for (const auto [kind, outcome] : diff.Gate(percent / 100, input_.judges_waiting)) {
      const Change total = diff.Total(kind);
      const std::string growth = fmt::format("{} {}", kDiffReports[kind].subject, Describe(total));
      if (outcome == Excess::Outcome::kWithinNoise) {
        AddWithinNoise(growth, total.noise);
      } else if (outcome == Excess::Outcome::kTooSmall) {
        Add(fmt::format("{}, which is too little of the run to fail; --report {} gates it alone",
                        growth, kDiffReports[kind].name));
      } else {
        failed = true;
        Conclude(GateResult::kFailed, fmt::format("{} failed: {}", flag, growth));
        for (const RowChange* row : diff.Causes(kind)) Add(DescribeCause(*row));
      }
    }
    if (failed) return;
    const Change& elapsed = diff.Elapsed();
    if (!elapsed.IsNoise() && elapsed.GrewByOver(percent / 100, elapsed.before.time)) {
      AddWarning(
          fmt::format("elapsed time {}; waiting is gated only inside an NVTX range, or "
                      "with --report idle,waits,mpi",
                      Describe(elapsed)));
    }
    for (const PercentileChange& change : input_.percentiles) {
      if (has_percentiles || !change.SurelyGrewByOver(percent / 100)) continue;
      AddWarning(fmt::format("{}; {} gates that", Describe(change),
                             FlagOf(change.range, change.percentile, percent)));
    }
    Pass(flag, "");
  }

  void JudgePercentile(const PercentileLimit& limit) {
    const std::string flag = FlagOf(limit.range, limit.percentile, limit.percent);
    const Latencies &a = input_.latencies_a.at(limit.range),
                    &b = input_.latencies_b.at(limit.range);
    const auto change = std::ranges::find_if(input_.percentiles, [&](const auto& some) {
      return some.range == limit.range && some.percentile == limit.percentile;
    });
    if (change == input_.percentiles.end()) {
      return Conclude(GateResult::kCannotJudge,
                      fmt::format("{} cannot be judged: {} has no whole range named '{}'; "
                                  "`gpuprof summary --report nvtx` lists a run's ranges",
                                  flag, a.Count() == 0 ? "A" : "B", limit.range.View()));
    }
    if (b.longest_open > std::max(b.stats.Quantile(1), a.longest_open)) {
      AddWarning(fmt::format("B has a '{}' that was still open after {}, and is in no percentile",
                             limit.range.View(), ReadableTime(b.longest_open)));
    }
    const std::string noise = ReadableTime(change->noise);
    if (change->SurelyGrewByOver(limit.percent / 100)) {
      Conclude(GateResult::kFailed,
               fmt::format("{} failed: {}; the noise is {}", flag, Describe(*change), noise));
      WarnOfHigherLoad(a, b);
      Add(fmt::format("  `gpuprof summary {} --report tail --range {}` says why", input_.path_b,
                      ShellWord(limit.range.View())));
    } else if (change->HasTooFew()) {
      Conclude(
          GateResult::kCannotJudge,
          fmt::format("{} cannot be judged: too few requests. A has {} and B has {}, but a {} "
                      "needs {} in each; record longer, or gate on a lower percentile",
                      flag, a.Count(), b.Count(), change->PercentileName(), change->CountNeeded()));
    } else if (change->GrewByOver(limit.percent / 100)) {
      Pass(flag, fmt::format(": {}, which is over the limit, but by less than the noise of {}; a "
                             "longer run would tell more",
                             Describe(*change), noise));
    } else {
      Pass(flag, fmt::format(": {}; the noise is {}", Describe(*change), noise));
    }
  }

  GateResult Take() { return std::move(result_); }

 private:
  void Add(std::string line) { result_.lines.push_back(std::move(line)); }
  void AddWarning(const std::string& text) { Add("warning: " + text); }

  void AddWithinNoise(std::string_view growth, uint64_t noise) {
    Add(fmt::format("{}, which is within the noise of {}; a longer run would tell more", growth,
                    ReadableTime(noise)));
  }

  void Conclude(int status, std::string line) {
    result_.status = std::max(result_.status, status);
    Add(std::move(line));
  }

  void Pass(std::string_view flag, std::string_view details) {
    Add(fmt::format(
        "{} passed{}{}", flag,
        input_.after.is_incomplete ? ", but B is incomplete and may hide a regression" : "",
        details));
  }

  void WarnOfHigherLoad(const Latencies& a, const Latencies& b) {
    const auto rate = [](const Latencies& of) {
      return 1e9 * of.Count() / std::max<uint64_t>(of.Extent(), 1);
    };
    if (rate(b) <= kHigherLoad * rate(a)) return;
    Add(fmt::format("  B served {:.1f} a second and A only {:.1f}, so the cause may be the load",
                    rate(b), rate(a)));
  }

  const GateInput& input_;
  GateResult result_;
};

}  // namespace

GateLimits ParseGateLimits(const std::vector<std::string>& values) {
  GateLimits limits;
  for (const std::string& value : values) {
    // A range's name may have either sign in it. Without the sign, npos + 1 is the start.
    const size_t equals = value.rfind('=');
    const auto percent = PercentIn(std::string_view(value).substr(equals + 1));
    const std::string_view what = std::string_view(value).substr(0, equals);
    const size_t colon = what.rfind(':');
    const auto percentile = PercentileIn(what.substr(colon + 1));
    if (!percent || (equals != std::string::npos && !percentile)) {
      RejectValue("--fail-above", value,
                  "a percentage, such as 5% or 0.5%, or one for a range's percentile, such as "
                  "request:p99=10% or request:p99.9=25%");
    }
    if (!percentile) {
      limits.percent = percent;
      continue;
    }
    const Name range(colon == what.npos ? "" : Trim(what.substr(0, colon)));
    std::erase_if(limits.percentiles, [&](const PercentileLimit& earlier) {
      return earlier.range == range && earlier.percentile == percentile;
    });
    limits.percentiles.push_back({range, *percentile, *percent});
  }
  return limits;
}

std::set<Name> GateLimits::NameRanges(Name request) {
  std::set<Name> ranges;
  for (PercentileLimit& limit : percentiles) {
    if (limit.range.Empty()) limit.range = request;
    if (limit.range.Empty()) {
      throw Error(fmt::format("found no range that marks a request; name one, as in {}",
                              FlagOf(Name("NAME"), limit.percentile, limit.percent)));
    }
    ranges.insert(limit.range);
  }
  return ranges;
}

std::string_view GateResult::Title() const {
  if (lines.empty()) return "";
  return status == kPassed   ? "The gate passed"
         : status == kFailed ? "The gate failed"
                             : "The gate cannot judge these runs";
}

GateResult ApplyGate(const GateLimits& limits, const GateInput& input) {
  Gate gate(input);
  if (limits.percent) gate.JudgeTotals(*limits.percent, !limits.percentiles.empty());
  for (const PercentileLimit& limit : limits.percentiles) gate.JudgePercentile(limit);
  return gate.Take();
}

}  // namespace gpuprof
