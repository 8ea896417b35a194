#include "viewer-export/job/clock_alignment.h"

#include <algorithm>
#include <numeric>

#include "viewer-export/job/clock_bounds.h"
#include "viewer-export/job/matching.h"
#include "viewer-export/base/parallel.h"
#include "viewer-export/input/gprof/survey.h"

namespace gpuprof {
namespace {

// The traces that share a monotonic clock.
struct Host {
  std::vector<TraceFile*> traces;
  int64_t first = INT64_MAX, last = INT64_MIN;
  std::optional<ClockFit> fit;
};

struct Fits {
  std::map<size_t, std::optional<ClockFit>> by_host;

  void Merge(Fits& other) { by_host.merge(other.by_host); }
};

// In the order of their lowest ranks.
std::vector<Host> HostsOf(std::span<TraceFile> traces) {
  std::vector<Host> hosts;
  std::map<std::string_view, size_t> indexes;
  for (TraceFile& trace : traces) {
    const Process& process = trace.process;
    const std::string_view clock = process.boot_id.empty() ? process.host : process.boot_id;
    const auto [index, is_new] = indexes.try_emplace(clock, hosts.size());
    Host& host = is_new ? hosts.emplace_back() : hosts[index->second];
    host.traces.push_back(&trace);
    host.first = std::min(host.first, RunTime(process.started_at, trace.to_run_time));
    host.last = std::max({host.last, host.first, RunTime(trace.alive_at, trace.to_run_time)});
  }
  return hosts;
}

// Calls `visit(call, collective)` for each synchronising collective that one call saw through.
template <typename Visit>
void ForEachMeeting(const TraceFile& trace, Visit visit) {
  struct Meetings : Observer {
    explicit Meetings(Visit& to_call) : visitor(to_call) {}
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
  } meetings(visit);
  ReadTransfers(trace, meetings);
}

// Returns the number of hosts if none has any.
size_t FirstWithTransfers(const std::vector<Host>& hosts, Team& team) {
  struct Least {
    size_t index;
    void Merge(const Least& other) { index = std::min(index, other.index); }
  } first{team.Index()};
  const auto has_transfers = [](const TraceFile* trace) { return HoldsTransfers(*trace); };
  while (first.index < hosts.size() &&
         std::ranges::none_of(hosts[first.index].traces, has_transfers)) {
    first.index += team.Size();
  }
  team.Pool(first);
  return std::min(first.index, hosts.size());
}

void Gather(const Host& reference, ArrivalTable& table, Team& team) {
  ParallelFor(reference.traces.size(), [&](size_t i) {
    if (i % team.Size() != team.Index()) return;
    const TraceFile& trace = *reference.traces[i];
    ArrivalTable::Writer writer(table);
    ForEachMeeting(trace, [&](const Call& call, const Transfer& collective) {
      writer.Add(collective, ArrivalOf(trace, call, collective));
    });
    writer.Flush();
  });
  team.Pool(table);
}

std::optional<ClockFit> FitTo(const ArrivalTable& reference, const Host& host) {
  ClockBounds bounds;
  ArrivalTable::Reader reader(reference);
  for (const TraceFile* trace : host.traces) {
    ForEachMeeting(*trace, [&](const Call& call, const Transfer& collective) {
      const Arrivals theirs = reader.Find(collective);
      if (theirs.count != 0) bounds.Add(call.Start(), call.end, theirs.last, theirs.first_to_leave);
    });
  }
  if (bounds.Empty()) return std::nullopt;
  ClockFit fit = bounds.Fit(host.first, host.last);
  const int64_t middle = std::midpoint(host.first, host.last);
  fit.offset = middle - fit.Corrected(middle);
  return fit;
}

// Takes each host's offset out of its times, so that the run again begins at 0.
void Apply(std::vector<Host>& hosts, Notes& notes) {
  const auto offset = [](const Host& host) { return host.fit ? host.fit->offset : 0; };
  int64_t origin = INT64_MAX;
  for (const Host& host : hosts) origin = std::min(origin, host.first - offset(host));
  if (std::ranges::all_of(hosts, [&](const Host& host) { return offset(host) == 0; })) origin = 0;

  for (Host& host : hosts) {
    const int64_t shift = offset(host) + origin;
    std::shared_ptr<ClockFit> clock;
    if (host.fit) {
      clock = std::make_shared<ClockFit>(*host.fit);
      for (ClockFit::Knot& knot : clock->knots) {
        knot = {knot.time - shift, knot.correction + clock->offset};
      }
    }
    for (TraceFile* trace : host.traces) {
      trace->to_run_time -= shift;
      trace->clock = clock;
      if (clock) continue;
      notes.Add(
          "times are compared with another host's by the wall clock, whose error is unknown, since "
          "the two recorded no barrier or other synchronising collective together",
          trace->process.rank);
    }
  }
}

}  // namespace

void AlignHosts(std::span<TraceFile> traces, Notes& notes, Team& team) {
  std::vector<Host> hosts = HostsOf(traces);
  if (hosts.empty()) return;
  const size_t reference = hosts.size() > 1 ? FirstWithTransfers(hosts, team) : hosts.size();
  if (reference == hosts.size()) {
    hosts[0].fit.emplace();
  } else {
    ArrivalTable table;
    Gather(hosts[reference], table, team);
    Fits fits;
    std::mutex mutex;
    ParallelFor(hosts.size(), [&](size_t i) {
      if (i % team.Size() != team.Index()) return;
      std::optional<ClockFit> fit = i == reference ? ClockFit() : FitTo(table, hosts[i]);
      const std::lock_guard lock(mutex);
      fits.by_host[i] = std::move(fit);
    });
    team.Pool(fits);
    for (auto& [index, fit] : fits.by_host) hosts[index].fit = std::move(fit);
  }
  Apply(hosts, notes);
}

}  // namespace gpuprof
