// What lengthens a service's tail, however little of the run it takes.
#include <fmt/core.h>

#include <algorithm>

#include "viewer-export/base/quantities.h"
#include "viewer-export/reports/advice/findings.h"

namespace gpuprof::advice {
namespace {

using serving::Cause;
using serving::CauseTotals;
using serving::Part;

constexpr size_t kMostCauses = 4;
// One or two slow requests may be the machine's doing.
constexpr uint64_t kLeastRequests = 3;
constexpr int64_t kUsualFactor = 3;  // Times the median.
constexpr int64_t kSamplingPeriod = 1'000'000;

bool IsUnexplained(const Cause& cause) {
  return cause.state == State::kNone && cause.place.Empty();
}

bool IsRare(const CauseTotals& totals) {
  return 2 * totals.usual_time <= totals.time && totals.cause.state != State::kRunnable &&
         !IsUnexplained(totals.cause);
}

// Every service has a tail, from bursts of load and from other programs on its cores. So more of
// the usual work is a finding only if it adds far more than a cause that is rare.
int64_t FloorFor(const CauseTotals& totals, const RequestSeries& series) {
  return std::max({IsRare(totals) ? series.median / 2 : kUsualFactor * series.median,
                   series.p99 / 5, kSamplingPeriod});
}

std::string_view WaitedFor(Part part) {
  if (part == Part::kEventLoop) return "for the event loop";
  if (part == Part::kGil) return "for the GIL";
  return part == Part::kLock ? "for a lock" : "in a queue";
}

std::string_view RemedyFor(const CauseTotals& totals) {
  const State state = totals.cause.state;
  if (totals.cause.is_compiling) return kRecompilationRemedy;
  if (state == State::kGc) {
    return "Call gc.freeze() after start-up, or raise the limits with gc.set_threshold.";
  }
  if (state == State::kRunnable) return "Give the server more cores, or start fewer threads.";
  if (IsUnexplained(totals.cause)) return "Put a range around each wait, to see which one it is.";
  if (state == State::kNone) return "Speed up what it awaits, or give that a timeout.";
  if (totals.waited_in == Part::kEventLoop)
    return "Move that off the event loop, to a thread pool.";
  if (totals.waited_in == Part::kLock) return "Hold the lock for less of that work.";
  if (totals.waited_in == Part::kGil && state == State::kRunning) {
    return "Move that to another process, or to code that releases the GIL.";
  }
  return totals.waited_in == Part::kQueue && totals.victims > totals.culprits
             ? "Shorten that, or give the pool more threads."
             : "Shorten that, or do it after the response.";
}

std::string Evidence(const CauseTotals& totals, const RequestSeries& series, bool is_at_waiter) {
  const uint64_t waiting = totals.victims + totals.bystanders;
  const std::string each = "up to " + ReadableTime(totals.longest);
  const std::string_view wait = WaitedFor(totals.waited_in);
  if (totals.culprits == 0) {
    const std::string start =
        fmt::format("{} of {} requests waited {}", waiting, series.count, wait);
    return is_at_waiter ? fmt::format("{} here, {} each, while its holder was {} in {}.", start,
                                      each, totals.Doing(), totals.site.View())
                        : fmt::format("{}, {} each, while a thread was {} here.", start, each,
                                      totals.Doing());
  }
  std::string words = fmt::format("{} of {} requests were {}{}", totals.culprits, series.count,
                                  totals.Doing(), IsUnexplained(totals.cause) ? "" : " here");
  if (waiting != 0) {
    words += fmt::format(", and {} more waited {} behind them", waiting, wait);
    if (totals.waited_in == Part::kLock && !totals.waiter.Empty()) {
      words += fmt::format(", in {}", totals.waiter.View());
    }
  }
  return fmt::format("{}. That cost each {}.", words, each);
}

// A request is compared with those of its own process, so one that is slow throughout shows here.
void FindSlowServers(const serving::SlowRequests& slow, Findings& findings) {
  const RequestSeries& series = slow.Series();
  for (const serving::Server& server : slow.Servers()) {
    const int64_t extra = server.median - series.median;
    if (extra < std::max(kUsualFactor * series.median, kSamplingPeriod) ||
        server.count < std::max(kLeastRequests, series.count / 100)) {
      continue;
    }
    findings.push_back({"slow-requests", Name(), server.count * extra,
                        static_cast<uint64_t>(std::min(extra, series.p99 - series.median)),
                        fmt::format("The {} requests of process {} of rank {} have a median of {}, "
                                    "and all have one of {}. "
                                    "Compare the processes with `--report wall --by process`.",
                                    server.count, Raw(server.pid), Raw(server.rank),
                                    ReadableTime(server.median), ReadableTime(series.median))});
  }
}

}  // namespace

Findings FindSlowRequests(const serving::SlowRequests& slow) {
  const RequestSeries& series = slow.Series();
  std::vector<CauseTotals> candidates = slow.Causes();
  std::erase_if(candidates, [&](const CauseTotals& totals) {
    const uint64_t count = totals.culprits + totals.victims + totals.bystanders;
    return totals.cause.state == State::kUnknown ||
           (count < kLeastRequests && !totals.cause.is_compiling) ||
           static_cast<int64_t>(totals.time / count) < FloorFor(totals, series) / 2;
  });
  candidates.resize(std::min(candidates.size(), kMostCauses));
  std::vector<Cause> all;
  all.reserve(candidates.size());
  for (const CauseTotals& totals : candidates) all.push_back(totals.cause);
  const int64_t without_all = all.size() > 1 ? slow.P99Without(all) : 0;

  Findings findings, usual;
  for (const CauseTotals& totals : candidates) {
    const int64_t without = slow.P99Without({&totals.cause, 1}), floor = FloorFor(totals, series);
    std::string outlook = fmt::format("Without it, p99 would be {} instead of {}.",
                                      ReadableTime(without), ReadableTime(series.p99));
    int64_t saving = series.p99 - without;
    // Two causes of a like size hide each other.
    if (saving < floor && all.size() > 1 && IsRare(totals)) {
      std::vector<Cause> others = all;
      std::erase(others, totals.cause);
      saving = slow.P99Without(others) - without_all;
      outlook +=
          fmt::format(" Without the other causes too, it would be {}.", ReadableTime(without_all));
    }
    if (saving < floor) continue;
    // A lock that no request holds is mended where it is taken.
    const bool is_at_waiter =
        totals.culprits == 0 && totals.waited_in == Part::kLock && !totals.waiter.Empty();
    (IsRare(totals) ? findings : usual)
        .push_back({"slow-requests", is_at_waiter ? totals.waiter : totals.site, totals.time,
                    static_cast<uint64_t>(saving),
                    fmt::format("{} {} {}", Evidence(totals, series, is_at_waiter), outlook,
                                RemedyFor(totals))});
  }
  FindSlowServers(slow, findings);
  std::ranges::stable_sort(findings, std::greater(), &Finding::saving);
  std::ranges::stable_sort(usual, std::greater(), &Finding::saving);
  findings.insert(findings.end(), usual.begin(), usual.end());
  return findings;
}

}  // namespace gpuprof::advice
