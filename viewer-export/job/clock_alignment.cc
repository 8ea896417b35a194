#include "viewer-export/job/clock_alignment.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "viewer-export/base/invariant.h"
#include "viewer-export/base/parallel.h"
#include "viewer-export/base/quantities.h"
#include "viewer-export/job/clock_bounds.h"
#include "viewer-export/job/clock_chains.h"
#include "viewer-export/job/runs.h"

namespace gpuprof {
namespace {

// Collectives settle a host's clock if there are so many, over half the time of its transfers.
constexpr size_t kEnoughCollectives = 8;
constexpr uint64_t kDoubtWorthANote = 1'000'000;

// The traces that share a monotonic clock.
struct Host {
  std::vector<Trace*> traces;
  std::vector<size_t> indexes;  // Of those, in the run.
  RunTime first = RunTime::kMax, last = RunTime::kMin;
  std::optional<ClockFit> fit;
  bool reaches_reference = false;
  RankClocks::Clock clock;
};

std::string_view ClockOf(const Trace& trace) {
  return trace.process.boot_id.empty() ? trace.process.host : trace.process.boot_id;
}

// In the order of their lowest ranks.
std::vector<Host> HostsOf(std::span<Trace> traces) {
  std::vector<Host> hosts;
  std::map<std::string_view, size_t> indexes;
  for (Trace& trace : traces) {
    const auto [index, is_new] = indexes.try_emplace(ClockOf(trace), hosts.size());
    Host& host = is_new ? hosts.emplace_back() : hosts[index->second];
    host.traces.push_back(&trace);
    host.indexes.push_back(&trace - traces.data());
    host.first = std::min(host.first, trace.clock.ToRun(trace.process.started_at));
    host.last = std::max({host.last, host.first, trace.clock.ToRun(trace.alive_at)});
  }
  return hosts;
}

bool MayHaveTransfers(const Host& host) {
  return std::ranges::any_of(host.traces,
                             [](const Trace* t) { return t->survey.may_have_transfers; });
}

void Gather(const Host& reference, const TransferLog& log, ArrivalTable& table, Team& team) {
  ParallelFor(reference.traces.size(), [&](size_t i) {
    const auto& own = log.traces[reference.indexes[i]];
    if (!own) return;
    ArrivalTable::Writer writer(table);
    own->collectives.ForEach([&](const CollectiveCall& call) {
      if (!call.is_meeting) return;
      writer.Add(call.communicator, call.number, call.ArrivalOf(reference.traces[i]->process.rank));
    });
    writer.Flush();
  });
  team.Pool(table);
}

// Empty unless the collectives with the reference host settle the clock.
std::optional<ClockFit> FitTo(const ArrivalTable& reference, const Host& host,
                              const TransferLog& log) {
  ClockBounds bounds;
  ArrivalTable::Reader reader(reference);
  Extent met, others;
  for (const size_t index : host.indexes) {
    const auto& own = log.traces[index];
    if (!own) BreakInvariant("one member logs all the traces of a host, and fits its clock");
    others.Add(own->others);
    own->collectives.ForEach([&](const CollectiveCall& call) {
      if (!call.is_meeting) return;
      const RunTime start{Raw(call.start)}, end{Raw(call.end)};  // No clock has a fit yet.
      const Arrivals theirs = reader.Find(call.communicator, call.number);
      (theirs.count != 0 ? met : others).Add(end);
      if (theirs.count != 0) bounds.Add(start, end, theirs.last, theirs.first_to_leave);
    });
  }
  Extent all = met;
  all.Add(others);
  const bool are_enough = bounds.Count() >= kEnoughCollectives && met.Length() >= all.Length() / 2;
  if (bounds.Count() == 0 || (!others.Empty() && !are_enough)) return std::nullopt;
  return bounds.Fit(host.first, host.last, host.traces.front()->process.IsImported());
}

// The hosts that have a fit form node 0, and each other host is a node of its own.
void AlignTheRest(std::vector<Host>& hosts, Team& team) {
  std::vector<ClockNode> nodes(1);
  std::vector<ClockLinks::Source> sources;
  uint64_t settled_error = 0;
  bool any_has_transfers = false;
  for (Host& host : hosts) {
    const ClockFit* settled = nullptr;
    if (host.fit) {
      settled = &*host.fit;
      settled_error = std::max(settled_error, settled->error);
    } else {
      host.clock.node = host.clock.group = nodes.size();
      nodes.push_back({host.first, host.last, host.traces.front()->process.IsImported()});
      any_has_transfers |= MayHaveTransfers(host);
    }
    host.reaches_reference = host.fit.has_value();
    for (const Trace* trace : host.traces) sources.push_back({trace, host.clock.node, settled});
  }
  if (!any_has_transfers) return;

  const auto chained = AlignChains(nodes, ClockLinks::Find(sources, nodes.size(), team));
  for (Host& host : hosts) {
    const ChainedClock& clock = chained[host.clock.node];
    host.clock.group = clock.group;
    host.clock.doubt = clock.doubt;
    host.reaches_reference = clock.reaches_first;
    if (host.fit || !clock.fit) continue;
    host.fit = clock.fit;
    host.clock.error = clock.fit->error;
    host.fit->error = std::min(clock.fit->error + settled_error, ClockFit::kUnbounded);
  }
}

void NoteDoubts(std::span<const Host> hosts, const Host& reference, Notes& notes) {
  for (const Host& host : hosts) {
    const uint64_t doubt = RankClocks::DoubtBetween(host.clock, reference.clock);
    if (doubt < kDoubtWorthANote) continue;
    const bool is_unbounded = doubt >= ClockFit::kUnbounded;
    const std::string text =
        !host.reaches_reference
            ? "times are compared with another host's by the wall clock, whose error is unknown, "
              "since no chain of messages or collectives joins the two"
            : fmt::format(
                  "the transfers between hosts {}, so no one is blamed for {} between them (see "
                  "`doubtful_wait_ns`). A barrier now and then would align them",
                  is_unbounded ? "limit their clocks from one side only"
                               : "leave their clocks in doubt",
                  // Rounding keeps the notes of many hosts to a few lines.
                  is_unbounded ? "waits"
                               : "some waits under " +
                                     ReadableTime(std::pow(10, std::ceil(std::log10(doubt)))));
    for (const Trace* trace : host.traces) {
      notes.Add(host.reaches_reference ? NoteKind::kClocksInDoubt : NoteKind::kWallClockOnly, text,
                trace->process.rank);
    }
  }
}

// Takes each host's offset out of its times, so that the run again begins at 0.
void Apply(std::vector<Host>& hosts) {
  for (Host& host : hosts) {
    if (!host.fit) continue;
    host.fit->offset = -host.fit->CorrectionAt(host.first + (host.last - host.first) / 2);
  }
  const auto offset = [](const Host& host) { return host.fit ? host.fit->offset : 0; };
  RunTime origin = RunTime::kMax;
  for (const Host& host : hosts) origin = std::min(origin, host.first - offset(host));
  if (std::ranges::all_of(hosts, [&](const Host& host) { return offset(host) == 0; }))
    origin = RunTime{};

  for (Host& host : hosts) {
    const int64_t shift = offset(host) + Raw(origin);
    std::shared_ptr<ClockFit> clock;
    if (host.fit) {
      clock = std::make_shared<ClockFit>(*host.fit);
      for (ClockFit::Knot& knot : clock->knots) {
        knot.time = knot.time - shift;
        knot.correction += clock->offset;
      }
    }
    for (Trace* trace : host.traces) trace->clock = {trace->clock.run_start + shift, clock};
  }
}

}  // namespace

bool ShareClock(const Trace& a, const Trace& b) { return ClockOf(a) == ClockOf(b); }

bool HaveSeveralClocks(Traces traces) {
  return std::ranges::adjacent_find(traces, std::not_equal_to(), ClockOf) != traces.end();
}

std::vector<bool> TracesToLog(std::span<Trace> traces, Team& team) {
  std::vector<bool> is_own(traces.size());
  const std::vector<Host> hosts = HostsOf(traces);
  if (hosts.size() == 1) {
    for (const Trace& trace : OwnShare(traces, team)) is_own[&trace - traces.data()] = true;
    return is_own;
  }
  // As Team::Map shares them out.
  for (size_t host = team.Index(); host < hosts.size(); host += team.Size()) {
    for (const size_t index : hosts[host].indexes) is_own[index] = true;
  }
  return is_own;
}

RankClocks AlignHosts(std::span<Trace> traces, const TransferLog* log, Notes& notes, Team& team) {
  std::vector<Host> hosts = HostsOf(traces);
  if (hosts.empty()) return {};
  const size_t with_transfers = std::ranges::find_if(hosts, MayHaveTransfers) - hosts.begin();
  const size_t reference = with_transfers == hosts.size() ? 0 : with_transfers;
  hosts[reference].fit.emplace();
  if (hosts.size() > 1 && with_transfers != hosts.size()) {
    Invariant(log != nullptr,
              "the transfers between hosts are logged before their clocks are fitted");
    ArrivalTable table;
    Gather(hosts[reference], *log, table, team);
    auto fits = team.Map(hosts.size(), [&](size_t i) -> std::optional<ClockFit> {
      return i == reference ? ClockFit() : FitTo(table, hosts[i], *log);
    });
    for (size_t i = 0; i < hosts.size(); ++i) hosts[i].fit = std::move(fits[i]);
  }
  AlignTheRest(hosts, team);

  RankClocks clocks;
  for (Host& host : hosts) {
    if (!host.fit) host.clock.error = ClockFit::kUnbounded;
    if (hosts.size() == 1) break;
    for (const Trace* trace : host.traces) clocks.Add(trace->process.rank, host.clock);
  }
  NoteDoubts(hosts, hosts[reference], notes);
  Apply(hosts);
  return clocks;
}

}  // namespace gpuprof
