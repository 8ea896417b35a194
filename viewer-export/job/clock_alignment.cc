#include "viewer-export/job/clock_alignment.h"

#include <algorithm>

#include "viewer-export/base/parallel.h"
#include "viewer-export/job/clock_bounds.h"
#include "viewer-export/job/matching.h"

namespace gpuprof {
namespace {

// The traces that share a monotonic clock.
struct Host {
  std::vector<Trace*> traces;
  RunTime first = RunTime::kMax, last = RunTime::kMin;
  std::optional<ClockFit> fit;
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
    host.first = std::min(host.first, trace.clock.ToRun(trace.process.started_at));
    host.last = std::max({host.last, host.first, trace.clock.ToRun(trace.alive_at)});
  }
  return hosts;
}

// Calls `visit(call, collective)` for each synchronising collective that one call saw through.
template <typename Visit>
void ForEachSynchronisation(const Trace& trace, Visit visit) {
  struct Filter : Observer {
    explicit Filter(Visit& to_call) : visitor(to_call) {}
    void OnCommunication(const Communication& communication) override {
      const Call& call = communication.call;
      if (call.open || call.result != 0) return;
      for (const Transfer& transfer : communication.transfers) {
        if (transfer.IsSynchronising() && transfer.starts && transfer.IsAwaited() &&
            transfer.number) {
          visitor(call, transfer);
        }
      }
    }
    Visit& visitor;
  } filter(visit);
  ReadTransfers(trace, filter);
}

bool MayHaveTransfers(const Host& host) {
  return std::ranges::any_of(host.traces,
                             [](const Trace* t) { return t->survey.may_have_transfers; });
}

void Gather(const Host& reference, ArrivalTable& table, Team& team) {
  ParallelFor(reference.traces.size(), [&](size_t i) {
    if (i % team.Size() != team.Index()) return;
    const Trace& trace = *reference.traces[i];
    ArrivalTable::Writer writer(table);
    ForEachSynchronisation(trace, [&](const Call& call, const Transfer& collective) {
      writer.Add(collective, ArrivalOf(trace, call, collective));
    });
    writer.Flush();
  });
  team.Pool(table);
}

std::optional<ClockFit> FitTo(const ArrivalTable& reference, const Host& host) {
  ClockBounds bounds;
  ArrivalTable::Reader reader(reference);
  for (const Trace* trace : host.traces) {
    ForEachSynchronisation(*trace, [&](const Call& call, const Transfer& collective) {
      const Arrivals theirs = reader.Find(collective);
      if (theirs.count != 0) bounds.Add(call.Start(), call.end, theirs.last, theirs.first_to_leave);
    });
  }
  if (bounds.Empty()) return std::nullopt;
  ClockFit fit = bounds.Fit(host.first, host.last, host.traces.front()->process.IsImported());
  fit.offset = -fit.CorrectionAt(host.first + (host.last - host.first) / 2);
  return fit;
}

// Takes each host's offset out of its times, so that the run again begins at 0.
void Apply(std::vector<Host>& hosts, Notes& notes) {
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
        knot = {knot.time - shift, knot.correction + clock->offset};
      }
    }
    for (Trace* trace : host.traces) {
      trace->clock = {trace->clock.run_start + shift, clock};
      if (clock) continue;
      notes.Add(
          NoteKind::kWallClockOnly,
          "times are compared with another host's by the wall clock, whose error is unknown, since "
          "the two recorded no barrier or other synchronising collective together",
          trace->process.rank);
    }
  }
}

}  // namespace

bool ShareClock(const Trace& a, const Trace& b) { return ClockOf(a) == ClockOf(b); }

bool HaveSeveralClocks(Traces traces) {
  return std::ranges::adjacent_find(traces, std::not_equal_to(), ClockOf) != traces.end();
}

void AlignHosts(std::span<Trace> traces, Notes& notes, Team& team) {
  std::vector<Host> hosts = HostsOf(traces);
  if (hosts.empty()) return;
  const size_t reference = std::ranges::find_if(hosts, MayHaveTransfers) - hosts.begin();
  if (hosts.size() == 1 || reference == hosts.size()) {
    hosts[0].fit.emplace();
  } else {
    ArrivalTable table;
    Gather(hosts[reference], table, team);
    auto fits = team.Map(hosts.size(), [&](size_t i) -> std::optional<ClockFit> {
      return i == reference ? ClockFit() : FitTo(table, hosts[i]);
    });
    for (size_t i = 0; i < hosts.size(); ++i) hosts[i].fit = std::move(fits[i]);
  }
  Apply(hosts, notes);
}

}  // namespace gpuprof
