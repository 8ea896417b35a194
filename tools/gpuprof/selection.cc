#include "tools/gpuprof/selection.h"

#include <fmt/core.h>

#include <filesystem>

#include "collector/setting_values.h"
#include "tools/gpuprof/messages.h"
#include "tools/gpuprof/progress_bar.h"
#include "viewer-export/base/error.h"

namespace gpuprof {
namespace {

namespace fs = std::filesystem;

RunTime TimeOf(std::string_view flag, const std::string& value) {
  const auto time = ParseDuration(value);
  if (!time) RejectValue(flag, value, "a time since the run began, such as 500ms, 2s or 1.5m");
  return RunTime{} + std::min<uint64_t>(*time, kMaxDuration);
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
  // An id may also be typed as it was set, where `info` shows it with escapes.
  const bool is_as_shown = std::ranges::count(runs, id, &Run::id) != 0;
  std::erase_if(runs, [&](const Run& run) {
    return id != (is_as_shown ? run.id : run.traces[0].process.run);
  });
  if (runs.empty()) throw Error(fmt::format("there is no run '{}'; the runs are {}", id, ids));
}

void KeepRunsWith(std::vector<Run>& runs, const std::function<bool(Rank)>& is_selected,
                  const std::string& as_typed) {
  std::set<Rank> present;
  for (const Run& run : runs) present.merge(RanksOf(run.traces));
  std::erase_if(
      runs, [&](const Run& run) { return std::ranges::none_of(RanksOf(run.traces), is_selected); });
  if (runs.empty()) {
    throw Error(fmt::format("no trace matches --rank {}; there are traces of {}", as_typed,
                            DescribeRanks(present)));
  }
}

KernelPatterns CommKernelsOf(const Arguments& arguments) {
  for (const std::string& pattern : arguments.comm_kernels) {
    constexpr std::string_view kWanted = "a regular expression, such as 'halo_|my_allreduce'";
    if (pattern.empty()) RejectValue("--comm-kernels", pattern, kWanted);
    try {
      const KernelPatterns tried({&pattern, 1});
    } catch (const Error& error) {
      RejectValue("--comm-kernels", pattern, fmt::format("{} ({})", kWanted, error.what()));
    }
  }
  return KernelPatterns(arguments.comm_kernels);
}

void RequireFolder(std::string_view flag, const std::string& path) {
  std::error_code error;
  if (!fs::is_directory(path, error)) RejectValue(flag, path, "a folder");
}

}  // namespace

std::string SelectionWords(const Arguments& arguments) {
  std::string words;
  const auto add = [&](std::string_view flag, const std::optional<std::string>& value) {
    if (value) words += fmt::format("{} {}", flag, ShellWord(*value));
  };
  for (const std::string& path : arguments.paths) add("", path);
  add(" --run", arguments.run);
  add(" --rank", arguments.ranks);
  add(" --from", arguments.from);
  add(" --to", arguments.to);
  add(" --step", arguments.step);
  add(" --steps", arguments.steps);
  add(" --range", arguments.range);
  add(" --capture", arguments.capture);
  for (const std::string& pattern : arguments.comm_kernels) add(" --comm-kernels", pattern);
  for (const std::string& path : arguments.user_code) add(" --user-code", path);
  for (const std::string& path : arguments.symbols) add(" --symbols", path);
  if (!arguments.sysroot.empty()) add(" --sysroot", arguments.sysroot);
  return words.substr(1);
}

StepChoice StepsOf(const std::string& value) {
  if (Normalize(value) == "steady") return {.steady = true};
  const std::string_view numbers = Trim(value);
  const size_t dash = numbers.find('-');
  const auto first = ParseUnsigned(numbers.substr(0, dash));
  const auto last = dash == numbers.npos         ? first
                    : dash + 1 == numbers.size() ? UINT64_MAX
                                                 : ParseUnsigned(numbers.substr(dash + 1));
  if (!first || !last || *first > *last) {
    RejectValue("--steps", value, "steps counted from 0, such as 7, 5-20 or 5-, or steady");
  }
  return {.first = *first, .last = *last};
}

SymbolPaths SymbolPathsOf(const Arguments& arguments) {
  for (const std::string& folder : arguments.symbols) RequireFolder("--symbols", folder);
  if (!arguments.sysroot.empty()) RequireFolder("--sysroot", arguments.sysroot);
  return {arguments.symbols, arguments.sysroot};
}

void Selection::KeepNewestRun(std::vector<Run>& runs, const Team& team) {
  if (runs.size() == 1) return;
  if (team.Leads()) {
    Say(fmt::format(
        "reading the newest of {} runs, {}; `gpuprof info` lists them, and --run picks one",
        runs.size(), runs.back().id));
  }
  runs.erase(runs.begin(), runs.end() - 1);
}

Selection::Selection(const Arguments& arguments, const ChooseRuns& choose, Wanted wanted)
    : team_(*arguments.team) {
  request_.reading.symbolizer = std::make_shared<Symbolizer>(SymbolPathsOf(arguments));
  request_.reading.window = WindowOf(arguments);
  request_.reading.stacks = {AbsolutePaths(arguments.user_code), arguments.interpreter_frames,
                             arguments.inferred_steps};
  request_.reading.comm_kernels = CommKernelsOf(arguments);
  if (arguments.steps) request_.steps = StepsOf(*arguments.steps);
  if (arguments.step == "") RejectValue("--step", "", "the name of a range");
  request_.step_name = arguments.step.value_or("");
  if (arguments.range == "") RejectValue("--range", "", "the name of a range");
  request_.request_name = arguments.range.value_or("");
  if (arguments.capture) {
    request_.capture = ParseUnsigned(*arguments.capture);
    if (!request_.capture) RejectValue("--capture", *arguments.capture, "a number, counted from 0");
  }
  request_.leader_reads_all = arguments.merge;
  request_.watch = [](std::string_view doing, uint64_t bytes, const auto& pass) {
    const ProgressBar bar(doing, bytes);
    pass();
  };
  if (arguments.ranks) {
    const auto ranks = ParseRanks(*arguments.ranks);
    if (!ranks) RejectValue("--rank", *arguments.ranks, "a list such as 0,4-7");
    request_.is_selected = [selected = *ranks](Rank rank) { return selected.Contains(Raw(rank)); };
  }

  runs_ = OpenRuns(arguments.paths, notes_, team_, wanted);
  arguments.run ? KeepRun(runs_, *arguments.run) : choose(runs_, team_);
  if (arguments.ranks) KeepRunsWith(runs_, request_.is_selected, *arguments.ranks);
}

std::vector<Job> Selection::Prepare(Passes passes) && {
  request_.passes = passes;
  std::vector<Job> jobs;
  jobs.reserve(runs_.size());
  for (Run& run : runs_) jobs.push_back(PrepareJob(std::move(run), request_, notes_, team_));
  return jobs;
}

}  // namespace gpuprof
