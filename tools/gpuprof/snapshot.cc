#include <fmt/chrono.h>
#include <fmt/core.h>

#include <filesystem>
#include <mutex>
#include <thread>

#include "tools/gpuprof/courtesy.h"
#include "tools/gpuprof/messages.h"
#include "tools/gpuprof/output_folder.h"
#include "tools/gpuprof/pack.h"
#include "tools/gpuprof/selection.h"
#include "viewer-export/base/error.h"
#include "viewer-export/base/parallel.h"
#include "viewer-export/base/quantities.h"
#include "viewer-export/input/gprof_files.h"

namespace gpuprof {
namespace {

namespace fs = std::filesystem;
using std::chrono::system_clock;

// By then CUPTI has handed over the GPU's records, and the writer has written what is in no spool.
constexpr std::chrono::milliseconds kSettlingTime{400};

void KeepRunningRuns(std::vector<Run>& runs, const Team& team) {
  const auto has_ended = [](const Run& run) {
    return std::ranges::none_of(run.traces, &Trace::running);
  };
  if (std::ranges::all_of(runs, has_ended)) return Selection::KeepNewestRun(runs, team);
  std::erase_if(runs, has_ended);
}

fs::path FolderOf(const Arguments& arguments, system_clock::time_point now) {
  if (!arguments.output.empty()) return arguments.output;
  std::error_code error;
  const fs::path given = arguments.paths[0];
  return (fs::is_directory(given, error) ? given : given.parent_path()) /
         fmt::format("snapshot-{:%Y%m%dT%H%M%S}Z", fmt::gmtime(system_clock::to_time_t(now)));
}

// An earlier snapshot has files of the same names, and may hold what the job has since discarded.
void RequireNoTraces(const fs::path& folder) {
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; entry != end; entry.increment(error)) {
    if (entry->path().extension() != kTraceSuffix) continue;
    throw Error(fmt::format("{} has traces already; choose another folder with -o",
                            ShellWord(folder.native())));
  }
}

}  // namespace

int RunSnapshot(const Arguments& arguments) {
  const system_clock::time_point asked_at = system_clock::now();
  const Courtesy courtesy;
  const fs::path folder = FolderOf(arguments, asked_at);
  RequireNoTraces(folder);
  std::vector<std::string> sources;
  std::set<fs::path> names;
  size_t running = 0;
  Notes notes;
  for (const Job& job : Selection(arguments, KeepRunningRuns, Wanted::kOurTraces).Prepare({})) {
    CreateOutputFolder(folder);
    LimitReadersToThoseOf(job.run.traces, folder);
    for (const Trace& trace : job.run.traces) {
      if (!names.insert(fs::path(trace.path).filename()).second) {
        throw Error(fmt::format("two traces have the name of {}; save their folders one at a time",
                                trace.path));
      }
      sources.push_back(trace.path);
      running += trace.running ? 1 : 0;
    }
    notes.Merge(job.notes);
  }
  if (running != 0) std::this_thread::sleep_until(asked_at + kSettlingTime);

  // All are copied before any is packed, so that they end at nearly the same time.
  std::vector<std::string> copies;
  uint64_t bytes = 0;
  std::mutex mutex;
  ParallelFor(sources.size(), [&](size_t i) {
    const std::string copy = folder / fs::path(sources[i]).filename();
    Notes its_notes;
    uint64_t its_bytes = 0;
    try {
      SaveSnapshot(sources[i], asked_at, *CountedOutput(FileOutput(copy), its_bytes), its_notes);
    } catch (const Error& error) {
      its_notes.Add(NoteKind::kFileSkipped, fmt::format("skipped: {}", error.what()));
      its_bytes = 0;
    }
    const std::lock_guard lock(mutex);
    notes.Merge(its_notes);
    if (its_bytes != 0) copies.push_back(copy);
    bytes += its_bytes;
  });
  if (running != 0) courtesy.UseOnlySpareTime();
  const size_t packed = PackAll(copies, SymbolPathsOf(arguments), notes);
  Warn(notes);
  Say(fmt::format("saved {0} {1}, of {2}, to {3}; {4}; next, `gpuprof summary {3}`", copies.size(),
                  copies.size() == 1 ? "trace" : "traces", ReadableBytes(bytes),
                  ShellWord(folder.native()),
                  running != 0 ? "the job records on" : "the job had already ended"));
  const bool has_skipped = notes.KindsWith(Severity::kDataLoss).contains(NoteKind::kFileSkipped);
  return packed == sources.size() && !has_skipped ? 0 : 1;
}

}  // namespace gpuprof
