#include "inject/lifecycle/make_plan.h"

#include <sys/utsname.h>

#include <algorithm>
#include <climits>

#include "collector/base/small_file.h"
#include "inject/linking/base_name.h"
#include "inject/session/environment.h"
#include "inject/session/identity.h"
#include "inject/session/launchers.h"

namespace gpuprof {
namespace {

constexpr const char* kRunVariable = "GPROF_INTERNAL_RUN";
constexpr const char* kWindowVariable = "GPROF_INTERNAL_WINDOW";
constexpr const char* kWarnedVariable = "GPROF_INTERNAL_WARNED";
// Marks a run id that a launcher made, which its daemons then keep.
constexpr std::string_view kFromLauncher = "launcher:";
// Lets every rank finish its trace before the first one ends the job.
constexpr uint64_t kGraceBeforeTermination = 2 * kSecond;

std::vector<std::string> ReadCommand() {
  std::string text = ReadSmallFile("/proc/self/cmdline", 17 << 10);
  if (text.empty()) return {program_invocation_name};
  if (text.back() == '\0') text.pop_back();
  const std::vector<std::string_view> words = Split(text, '\0');
  return {words.begin(), words.end()};
}

std::string NewRunId() { return ToHex(RandomToken()).substr(4); }

// Each job that a launcher starts is a run of its own, whose ranks start their own windows.
void PrepareLaunch(std::string_view program) {
  SetVariable(kWindowVariable, "");
  SetVariable(kWarnedVariable, "");
  DisownDescendants();
  if (GetVariable(kRunVariable).starts_with(kFromLauncher)) return;
  // gpuprof often runs once for each rank, so an id of its making would not be the job's.
  SetVariable(kRunVariable,
              program.starts_with("gpuprof") ? "" : std::string(kFromLauncher) + NewRunId());
}

// Returns whether the process may turn out to have another rank than its launcher's.
bool Identify(Plan& plan) {
  const Settings& settings = plan.settings;
  Placement placement = DetectPlacement();
  if (!settings.rank_from.empty()) {
    const auto rank = ParseUnsigned(GetVariable(Trim(settings.rank_from)));
    if (!rank || *rank > UINT32_MAX) {
      plan.problems.push_back("GPROF_RANK_FROM=" + settings.rank_from +
                              " is not valid: expected the name of a variable that holds a rank");
    } else {
      placement.rank = *rank;
      if (placement.world_size == 1) placement.world_size = 0;
    }
  }
  ProcessInfo& process = plan.process;
  process.rank = placement.rank;
  process.world_size = placement.world_size;
  process.run = settings.run.empty() ? placement.run : settings.run;

  std::string_view inherited = GetVariable(kRunVariable);
  if (inherited.starts_with(kFromLauncher)) inherited.remove_prefix(kFromLauncher.size());
  const std::string family = inherited.empty() ? NewRunId() : std::string(inherited);
  SetVariable(kRunVariable, family);
  process.run_is_shared = !process.run.empty();
  if (process.run.empty()) process.run = family;
  if (settings.run.empty()) process.lineage = family;
  plan.is_worker = std::ranges::count(process.command, "--multiprocessing-fork") != 0;
  return (placement.world_size <= 1 && placement.rank == 0) || placement.is_spawned ||
         plan.is_worker;
}

void ChooseSources(Plan& plan, bool rank_may_change) {
  const std::optional<RankSet>& chosen = plan.settings.ranks;
  const std::optional<bool> inherited = InheritChoice(chosen.has_value());
  const bool is_chosen = !chosen || inherited.value_or(chosen->Contains(plan.process.rank));
  // A rank beyond the launcher's can only be one that is still to be started.
  const auto is_beyond = [&](const auto& range) {
    return plan.process.world_size != 0 && range.second >= plan.process.world_size;
  };
  plan.is_on_trial = !is_chosen && !inherited && plan.settings.rank_from.empty() &&
                     (rank_may_change || std::ranges::any_of(chosen->ranges, is_beyond));
  if (is_chosen || plan.is_on_trial) plan.sources = plan.settings.sources;
}

// A child shares the window of its parent if both have the same rank and the same settings.
RecordingWindow ChooseWindow(const Settings& settings, const ProcessInfo& process) {
  if (settings.delay_ns == 0 && !settings.duration_ns && settings.capture != CaptureMode::kManual) {
    return {};
  }
  const std::string key = process.host + "," + std::to_string(process.rank) + "," +
                          std::to_string(settings.delay_ns) + "," +
                          std::to_string(settings.duration_ns.value_or(0)) + ",";
  const std::string_view inherited = GetVariable(kWindowVariable);
  uint64_t origin = SteadyNs();
  if (inherited.starts_with(key)) {
    origin = std::min(origin, ParseUnsigned(inherited.substr(key.size())).value_or(origin));
  }
  SetVariable(kWindowVariable, key + std::to_string(origin));

  RecordingWindow window{.origin = origin, .start = origin + settings.delay_ns};
  if (settings.duration_ns) window.end = window.start + *settings.duration_ns;
  if (settings.duration_ns && settings.exit_on_stop) {
    window.terminate_at = window.end + kGraceBeforeTermination;
  }
  return window;
}

// Rewrites the variable too, since children may start in another directory.
std::string MakeAbsolute(const char* variable, const std::string& path) {
  char directory[PATH_MAX];
  if (path.empty() || path.starts_with('/') || getcwd(directory, sizeof directory) == nullptr) {
    return path;
  }
  const std::string absolute = std::string(directory) + "/" + path;
  SetVariable(variable, absolute);
  return absolute;
}

void ChooseOutput(Plan& plan) {
  Settings& settings = plan.settings;
  settings.cupti = MakeAbsolute("GPROF_CUPTI", settings.cupti);
  settings.cache = MakeAbsolute("GPROF_CACHE", settings.cache);
  plan.output.folder = MakeAbsolute("GPROF_OUTPUT", settings.output);
  plan.output.max_size = settings.max_size;
  plan.output.keep_when = settings.keep_when;
  plan.output.keep_count = settings.keep_count;
  const std::string_view temporary = GetVariable("TMPDIR");
  plan.output.spool_folders = {"/dev/shm",
                               temporary.starts_with('/') ? std::string(temporary) : "/tmp"};
  if (!settings.spool.empty()) {
    plan.output.spool_folders.insert(plan.output.spool_folders.begin(),
                                     MakeAbsolute("GPROF_SPOOL", settings.spool));
  }
}

// CUDA and NVTX each load the one tool that a variable names.
void ClaimInjection(Plan& plan, Source source, const char* variable, const std::string& library) {
  if (!plan.sources.Has(source)) return;
  const std::string current(GetVariable(variable));
  if (current.empty() || BaseName(current) == BaseName(library)) {
    SetVariable(variable, library);
    return;
  }
  plan.sources.Set(source, false);
  const std::string name = source == Source::kCuda ? "CUDA" : "NVTX";
  plan.omissions.push_back(name + " is not traced: " + variable + " names another tool, " +
                           current + ". Unset it, or run without that tool");
}

bool ProblemsAreNew(const Plan& plan) {
  if (plan.problems.empty() && plan.omissions.empty()) return false;
  std::string all = std::to_string(plan.process.rank);
  for (const std::string& problem : plan.problems) all += problem;
  for (const std::string& omission : plan.omissions) all += omission;
  const std::string digest = ToHex(std::hash<std::string>()(all));
  if (GetVariable(kWarnedVariable) == digest) return false;
  SetVariable(kWarnedVariable, digest);
  return true;
}

}  // namespace

Plan MakePlan(const std::string& library) {
  Plan plan;
  plan.process.command = ReadCommand();
  if (IsLauncher(plan.process.command)) {
    PrepareLaunch(BaseName(plan.process.command[0]));
    return plan;
  }

  ParsedSettings parsed = ParseSettings(environ);
  plan.settings = std::move(parsed.settings);
  plan.problems = std::move(parsed.problems);
  const Settings& settings = plan.settings;
  if (settings.exit_on_stop && !settings.duration_ns) {
    plan.problems.emplace_back("GPROF_ON_STOP=exit does nothing without GPROF_DURATION");
  }
  if (settings.detach && !settings.duration_ns) {
    plan.problems.emplace_back(
        "GPROF_DETACH=on needs GPROF_DURATION, since otherwise no stop is known to be the last");
  }

  utsname system{};
  uname(&system);
  plan.process.host = system.nodename;
  const bool rank_may_change = Identify(plan);
  plan.window = ChooseWindow(settings, plan.process);
  ChooseOutput(plan);
  ChooseSources(plan, rank_may_change);
  ClaimInjection(plan, Source::kCuda, "CUDA_INJECTION64_PATH", library);
  ClaimInjection(plan, Source::kNvtx, "NVTX_INJECTION64_PATH", library);

  InheritAncestors();
  plan.process.records_all_arguments = settings.all_arguments;
  plan.process.sources = plan.sources.ToString();
  plan.process.sample_hz = plan.sources.Has(Source::kCpu) ? settings.sample_hz : 0;
  plan.process.recorder = GetVariable(kRecorderVariable);
  plan.process.has_captures = settings.capture != CaptureMode::kAll || settings.delay_ns != 0;
  plan.process.keep_last = settings.keep_last_ns;
  plan.problems_are_new = ProblemsAreNew(plan);
  return plan;
}

}  // namespace gpuprof
