#include "viewer-export/reports/processes.h"

#include <mutex>

#include "viewer-export/base/parallel.h"
#include "viewer-export/job/job_captures.h"

namespace gpuprof {
namespace {

struct ProcessName : Observer {
  void Begin(const TraceContext& context) override { names = &context.names; }
  void End() override { name = names->process; }

  const TrackNames* names = nullptr;
  Name name;
};

}  // namespace

Table ListProcesses(std::span<const Job> jobs, Notes& notes) {
  using enum Unit;
  Table table{.name = "info",
              .columns = {Column{"file", kText}.Expendable(4),
                          {"run", kText},
                          {"rank", kNumber},
                          Column{"host", kText}.Expendable(2),
                          {"pid", kNumber},
                          Column{"parent_pid", kNumber}.Expendable(3),
                          Column{"name", kText}.HiddenIfBlank(),
                          {"command", kText},
                          {"ended", kText},
                          {"events", kNumber},
                          Column{"dropped", kNumber}.Expendable(1).HiddenIfBlank(),
                          Column{"damaged_bytes", kBytes}.Expendable(1).HiddenIfBlank()}};
  std::vector<std::pair<const Job*, const Trace*>> traces;
  for (const Job& job : jobs) {
    for (const Trace& trace : job.run.traces) traces.emplace_back(&job, &trace);
  }
  table.rows.resize(traces.size());
  std::mutex mutex;
  ParallelFor(traces.size(), [&](size_t i) {
    const auto& [job, trace] = traces[i];
    const Process& process = trace->process;
    Notes its_notes;
    ProcessName named;
    const TraceTotals totals = ReadTrace(*trace, job->reading, named, its_notes);
    table.rows[i] = {Name(trace->path),    Name(job->run.id),       NumberCell(process.rank),
                     Name(process.host),   NumberCell(process.pid), NumberCell(process.parent_pid),
                     TextCell(named.name), Name(process.command),   Name(trace->Ended()),
                     totals.events,        totals.losses.dropped,   totals.losses.damaged_bytes};
    const std::lock_guard lock(mutex);
    notes.Merge(its_notes);
  });
  return table;
}

Table ListCaptures(std::span<const Job> jobs) {
  using enum Unit;
  Table table{.name = "captures",
              .title = "Captures, for --capture",
              .columns = {{"run", kText},
                          {"capture", kNumber},
                          {"start_ns", kNanoseconds},
                          {"duration_ns", kNanoseconds},
                          {"ranks", kNumber},
                          {"processes", kNumber}}};
  for (const Job& job : jobs) {
    struct Extent {
      RunTime begin = RunTime::kMax, end = RunTime::kMin;
      uint64_t ranks = 0, processes = 0;
    };
    std::map<uint64_t, Extent> extents;
    for (const Traces rank : SplitByRank(job.run.traces)) {
      const Window window = job.reading.WindowOf(rank[0].process.rank);
      for (const RankCapture& capture : CapturesOfRank(rank)) {
        if (capture.end < window.from || capture.begin >= window.to) continue;
        Extent& all = extents[capture.number];
        all = {std::min(all.begin, capture.begin), std::max(all.end, capture.end), all.ranks + 1,
               all.processes + capture.processes};
      }
    }
    for (const auto& [number, all] : extents) {
      table.rows.push_back({Name(job.run.id), number, static_cast<uint64_t>(Raw(all.begin)),
                            static_cast<uint64_t>(all.end - all.begin), all.ranks, all.processes});
    }
  }
  return table;
}

}  // namespace gpuprof
