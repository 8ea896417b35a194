#include "tools/gpuprof/input.h"

#include <fmt/core.h>

#include <csignal>
#include <filesystem>

#include "collector/setting_values.h"
#include "tools/gpuprof/messages.h"
#include "tools/gpuprof/progress_bar.h"
#include "viewer-export/input/inputs.h"
#include "viewer-export/base/error.h"
#include "viewer-export/job/clock_alignment.h"
#include "viewer-export/job/job_gpus.h"
#include "viewer-export/job/matching.h"

namespace gpuprof {
namespace {

namespace fs = std::filesystem;

int64_t TimeOf(std::string_view flag, const std::string& value) {
  const auto time = ParseDuration(value);
  if (!time) RejectValue(flag, value, "a time since the run began, such as 500ms, 2s or 1.5m");
  return std::min<uint64_t>(*time, kMaxTime);
}

Window WindowOf(const Arguments& arguments) {
  Window window;
  if (arguments.from) window.from = TimeOf("--from", *arguments.from);
  if (arguments.to) window.to = TimeOf("--to", *arguments.to);
  if (window.from >= window.to) throw UsageError("--from must be earlier than --to");
  return window;
}

std::vector<std::string> AbsolutePaths(const std::vector<std::string>& paths) {
  std::vector<std::string> absolute;
  for (const std::string& path : paths) {
    std::error_code error;
    absolute.push_back(fs::absolute(path, error).lexically_normal());
    // Binaries are recorded by their real paths, and sources by those that the compiler was given.
    if (const fs::path real = fs::canonical(path, error); !error) absolute.push_back(real);
  }
  return absolute;
}

void KeepRun(std::vector<Run>& runs, const std::string& id) {
  std::string ids;
  for (const Run& run : runs) ids += (ids.empty() ? "" : ", ") + run.id;
  std::erase_if(runs,
                [&](const Run& run) { return run.id != id && run.traces[0].process.run != id; });
  if (runs.empty()) throw Error(fmt::format("there is no run '{}'; the runs are {}", id, ids));
}

void KeepNewestRun(std::vector<Run>& runs, const Team& team) {
  if (runs.size() == 1) return;
  if (team.Leads()) {
    Say(fmt::format(
        "reading the newest of {} runs, {}; `gpuprof info` lists them, and --run picks one",
        runs.size(), runs.back().id));
  }
  runs.erase(runs.begin(), runs.end() - 1);
}

void KeepRanks(std::vector<Run>& runs, const RankSet& ranks, const std::string& as_typed) {
  std::set<uint32_t> present;
  for (Run& run : runs) {
    for (const TraceFile& trace : run.traces) present.insert(trace.process.rank);
    std::erase_if(run.traces, [&](const TraceFile& t) { return !ranks.Contains(t.process.rank); });
  }
  std::erase_if(runs, [](const Run& run) { return run.traces.empty(); });
  if (runs.empty()) {
    throw Error(fmt::format("no trace matches --rank {}; there are traces of {}", as_typed,
                            DescribeRanks(present)));
  }
}

void RequireFolder(std::string_view flag, const std::string& path) {
  std::error_code error;
  if (!fs::is_directory(path, error)) RejectValue(flag, path, "a folder");
}

}  // namespace

SymbolPaths SymbolPathsOf(const Arguments& arguments) {
  for (const std::string& folder : arguments.symbols) RequireFolder("--symbols", folder);
  if (!arguments.sysroot.empty()) RequireFolder("--sysroot", arguments.sysroot);
  return {arguments.symbols, arguments.sysroot};
}

Input::Input(const Arguments& arguments, Default without_run, Across across, Gpus gpus)
    : Input(
          arguments,
          [&](std::vector<Run>& found) {
            if (without_run == Default::kNewestRun) KeepNewestRun(found, *arguments.team);
          },
          across, gpus) {}

Input::Input(const Arguments& arguments, const std::function<void(std::vector<Run>&)>& without_run,
             Across across, Gpus gpus)
    : symbolizer(SymbolPathsOf(arguments)),
      reading{symbolizer,
              WindowOf(arguments),
              {AbsolutePaths(arguments.user_code), arguments.interpreter_frames}} {
  // Makes a file size limit an error that is reported and cleaned up after, like a full disk.
  std::signal(SIGXFSZ, SIG_IGN);
  const std::string rank_list = arguments.ranks.value_or("");
  const auto ranks = ParseRanks(rank_list);
  if (arguments.ranks && !ranks) RejectValue("--rank", rank_list, "a list such as 0,4-7");

  Team& team = *arguments.team;
  std::vector<std::string> files;
  if (team.Leads()) files = FindTraces(arguments.paths);
  team.Broadcast(files);
  runs = GroupIntoRuns(OpenTraces(files, notes, team));
  if (arguments.run) {
    KeepRun(runs, *arguments.run);
  } else {
    without_run(runs);
  }
  std::shared_ptr<MatchedCalls> matched;  // Of the last run, which is the one that a team reads.
  for (Run& run : runs) {
    if (across != Across::kNothing) AlignHosts(run.traces, notes, team);
    if (across != Across::kClocksAndCalls) continue;
    const ProgressBar bar("matching ranks", OwnShare(run.traces, team));
    matched = MatchCalls(run.traces, notes, team);
  }
  std::shared_ptr<JobGpus> job_gpus;
  if (gpus == Gpus::kCompared) {
    const auto is_selected = [&](uint32_t rank) { return !ranks || ranks->Contains(rank); };
    job_gpus = JobGpus::Find(runs.back().traces, reading.window, is_selected, team);
  }
  if (ranks) {
    KeepRanks(runs, *ranks, rank_list);
  } else {
    for (const Run& run : runs) NoteMissingRanks(run, notes);
  }
  const auto shares = ShareOut(runs.back().traces, arguments.merge ? 1 : team.Size());
  if (matched) matched->messages.Deliver(shares, team);
  if (job_gpus) job_gpus->Deliver(shares, team);
}

}  // namespace gpuprof
