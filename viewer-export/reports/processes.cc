#include "viewer-export/reports/processes.h"

#include <mutex>

#include "viewer-export/base/parallel.h"

namespace gpuprof {
namespace {

struct ProcessName : Observer {
  void Begin(const TraceContext& trace) override { names = &trace.names; }
  void End() override { name = names->process; }

  const TrackNames* names = nullptr;
  Name name;
};

}  // namespace

Table ListProcesses(std::span<const Run> runs, const ReadOptions& reading, Notes& notes) {
  using enum Unit;
  Table table{.name = "info",
              .columns = {{"file", kText, 4},
                          {"run", kText},
                          {"rank", kNumber},
                          {"host", kText, 2},
                          {"pid", kNumber},
                          {"parent_pid", kNumber, 3},
                          {"name", kText, 0, true},
                          {"command", kText},
                          {"ended", kText},
                          {"events", kNumber},
                          {"dropped", kNumber, 1, true},
                          {"damaged_bytes", kBytes, 1, true}}};
  std::vector<std::pair<Name, const TraceFile*>> traces;
  for (const Run& run : runs) {
    for (const TraceFile& trace : run.traces) traces.emplace_back(run.id, &trace);
  }
  table.rows.resize(traces.size());
  std::mutex mutex;
  ParallelFor(traces.size(), [&](size_t i) {
    const auto& [run, trace] = traces[i];
    const Process& process = trace->process;
    Notes its_notes;
    ProcessName named;
    const TraceTotals totals = ReadTrace(*trace, reading, {&named}, its_notes);
    table.rows[i] = {Name(trace->bytes.path), run,
                     uint64_t{process.rank},  Name(process.host),
                     uint64_t{process.pid},   uint64_t{process.parent_pid},
                     TextCell(named.name),    Name(process.command),
                     Name(trace->Ended()),    totals.events,
                     totals.dropped,          totals.damaged_bytes};
    const std::lock_guard lock(mutex);
    notes.Merge(its_notes);
  });
  return table;
}

}  // namespace gpuprof
