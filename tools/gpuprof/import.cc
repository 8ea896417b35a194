#include <fmt/core.h>

#include <filesystem>

#include "tools/gpuprof/commands.h"
#include "tools/gpuprof/messages.h"
#include "tools/gpuprof/output_folder.h"
#include "viewer-export/base/error.h"
#include "viewer-export/base/quantities.h"
#include "viewer-export/input/gprof_files.h"
#include "viewer-export/job/runs.h"
#include "viewer-export/model/event_source.h"

namespace gpuprof {
namespace {

// Reading a trace gives its notes.
struct IgnoreEvents final : EventSink {
  void OnEvent(const Event& /*event*/) override {}
  void OnLostEvents() override {}
  bool Needs(format::Kind /*kind*/, const Label& /*label*/) override { return false; }
};

}  // namespace

int RunImport(const Arguments& arguments) {
  Notes notes;
  std::vector<Trace> traces;
  for (Run& run : OpenRuns(arguments.paths, notes, Team::Alone(), Wanted::kOtherFormats)) {
    for (Trace& trace : run.traces) {
      if (!WasJustImported(trace)) throw Error(trace.path + " is a gpuprof trace already");
      traces.push_back(std::move(trace));
    }
  }
  const std::filesystem::path folder = arguments.output.empty() ? "gprof-out" : arguments.output;
  CreateOutputFolder(folder);
  LimitReadersToThoseOf(traces, folder);
  const InputGuard inputs(traces);
  for (const Trace& trace : traces) {
    // The token keeps apart the windows of one process, and gives a second import the same name.
    const Process& process = trace.process;
    const std::string name =
        fmt::format("rank{}-{:016x}-{}{}", process.rank, process.token, process.pid, kTraceSuffix);
    SaveImported(trace, *inputs.Create(folder / name));
    IgnoreEvents sink;
    trace.source->Read(trace, sink, notes);
  }
  Warn(notes);
  Say(fmt::format("wrote {} {}, of {}, to {}", traces.size(),
                  traces.size() == 1 ? "trace" : "traces", ReadableBytes(BytesOf(traces)),
                  folder.native()));
  return notes.KindsWith(Severity::kDataLoss).contains(NoteKind::kFileSkipped) ? 1 : 0;
}

}  // namespace gpuprof
