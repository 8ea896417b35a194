#include <fmt/core.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <climits>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <random>

#include "collector/settings.h"
#include "tools/gpuprof/child.h"
#include "tools/gpuprof/commands.h"
#include "tools/gpuprof/library_path.h"
#include "tools/gpuprof/messages.h"
#include "tools/gpuprof/pack.h"
#include "tools/gpuprof/prepare.h"
#include "tools/gpuprof/variable.h"
#include "viewer-export/base/error.h"
#include "viewer-export/input/gprof_files.h"

namespace gpuprof {
namespace {

namespace fs = std::filesystem;

// Flags become variables, which is how the library gets them.
Settings ExportSettings(const Arguments& arguments) {
  for (const SettingSpec& spec : AllSettings()) {
    const std::string variable(spec.variable);
    const std::optional<std::string>& value = arguments.settings.at(variable);
    if (!value) continue;
    if (Settings trial; Trim(*value).empty() || !spec.apply(trial, *value)) {
      RejectValue(spec.Flag(), *value, spec.accepted);
    }
    setenv(variable.c_str(), value->c_str(), 1);
  }
  ParsedSettings parsed = ParseSettings(environ);
  if (parsed.problems.empty()) return parsed.settings;
  for (size_t i = 0; i + 1 < parsed.problems.size(); ++i) Say(parsed.problems[i]);
  throw UsageError(parsed.problems.back());
}

void ExportLibrary(const std::string& library, const Settings& settings) {
  const std::string_view others = Variable("LD_PRELOAD");
  const std::string preload = others.empty() ? library : fmt::format("{}:{}", library, others);
  setenv("LD_PRELOAD", preload.c_str(), 1);
  // The library sets this too, but a program's own default options replace the library's.
  const std::string sanitizer = "verify_asan_link_order=0:" + std::string(Variable("ASAN_OPTIONS"));
  setenv("ASAN_OPTIONS", sanitizer.c_str(), 1);
  // The library sets these itself, but too late for the constructors of the program's libraries.
  for (const auto& [source, variable] : {std::pair(Source::kCuda, "CUDA_INJECTION64_PATH"),
                                         std::pair(Source::kNvtx, "NVTX_INJECTION64_PATH")}) {
    if (settings.sources.Has(source) && Variable(variable).empty()) {
      setenv(variable, library.c_str(), 1);
    }
  }
}

std::string UniqueRecorder() {
  std::random_device random;
  return fmt::format("{}-{:08x}{:08x}", getpid(), random(), random());
}

// The start of this host's name, as it is in the names of its traces.
std::string HostMarker() {
  char host[HOST_NAME_MAX + 1] = {};
  gethostname(host, HOST_NAME_MAX);
  const auto is_plain = [](unsigned char c) { return std::isalnum(c) != 0 || c == '-'; };
  return "-" + std::string(host, std::ranges::find_if_not(host, is_plain));
}

struct OwnTraces {
  std::vector<std::string> files;
  std::set<Rank> ranks;
};

// Opens only this host's files, since every rank of a large job does this at once.
OwnTraces FindOwnTraces(const std::string& folder, const std::string& recorder) {
  const std::string host = HostMarker();
  OwnTraces own;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; entry != end; entry.increment(error)) {
    const std::string name = entry->path().filename();
    if (!name.ends_with(kTraceSuffix) || name.find(host) == std::string::npos) continue;
    const std::optional<Process> process = PeekProcess(entry->path());
    if (!process || process->recorder != recorder) continue;
    own.files.push_back(entry->path());
    own.ranks.insert(process->World() != nullptr ? Rank{process->World()->rank} : process->rank);
  }
  return own;
}

// The snapshots that this recorder's processes have saved for GPROF_KEEP_WHEN.
std::vector<std::string> FindOwnIncidents(const Settings& settings, const std::string& recorder) {
  std::vector<std::string> files;
  std::error_code error;
  for (fs::directory_iterator entry(fs::path(settings.output) / kIncidentFolder, error), end;
       entry != end; entry.increment(error)) {
    if (entry->path().filename().native().find(HostMarker()) == std::string::npos) continue;
    std::ranges::move(FindOwnTraces(entry->path(), recorder).files, std::back_inserter(files));
  }
  return files;
}

// Of a job's recorders, only that of the lowest rank that records says where the traces are.
bool SpeaksForJob(const Settings& settings, const OwnTraces& own) {
  const uint32_t speaker = settings.ranks ? std::ranges::min(settings.ranks->ranges).first : 0;
  if (!own.ranks.empty()) return own.ranks.contains(Rank{speaker});
  for (const char* name : {settings.rank_from.c_str(), "RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK",
                           "PMIX_RANK", "PALS_RANKID", "FLUX_TASK_RANK", "SLURM_PROCID"}) {
    if (const auto rank = ParseUnsigned(Variable(name))) return *rank == speaker;
  }
  return true;
}

void Conclude(const Settings& settings, const std::string& recorder, const ChildResult& child,
              bool pack) {
  const OwnTraces own = FindOwnTraces(settings.output, recorder);
  Notes notes;
  // Go and others leave by the system call itself, which no hook sees.
  const auto exited =
      WIFEXITED(child.status) ? std::optional(static_cast<Pid>(child.pid)) : std::nullopt;
  if (pack) PackAll(own.files, {}, notes, exited);
  if (pack && settings.keep_when) PackAll(FindOwnIncidents(settings, recorder), {}, notes);
  if (settings.log == LogLevel::kQuiet) return;
  Warn(notes);
  if (!SpeaksForJob(settings, own)) return;
  if (own.files.empty()) {
    Say("no trace was written; a process needs a traced event or 100 ms of CPU time, and must be "
        "dynamically linked");
  } else {
    Say(fmt::format("traces are in {0}; next, `gpuprof summary {0}` or `gpuprof convert {0}`",
                    ShellWord(settings.output)));
  }
}

}  // namespace

int RunRecord(const Arguments& arguments) {
  const Settings settings = ExportSettings(arguments);
  if (arguments.program.empty()) {
    throw UsageError("record needs a program to run: gpuprof record [OPTIONS] -- ./app");
  }
  if (settings.sources.Has(Source::kShapes)) PrepareForProgram(arguments.program, settings);
  ExportLibrary(FindLibrary(), settings);
  const std::string recorder = UniqueRecorder();
  setenv(kRecorderVariable, recorder.c_str(), 1);
  std::error_code error;
  if (const fs::path folder = fs::absolute(settings.output, error); !error) {
    setenv("GPROF_OUTPUT", folder.c_str(), 1);
  }

  const ChildResult child = RunChild(arguments.program);
  if (child.start_error != 0) {
    Say(fmt::format("cannot run {}: {}", arguments.program[0], std::strerror(child.start_error)));
    return child.start_error == ENOENT ? 127 : 126;
  }
  // From here on, no trouble of ours may replace the program's exit status.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  try {
    Conclude(settings, recorder, child, !arguments.no_pack);
  } catch (const std::bad_alloc&) {
    Warn("out of memory while packing; run `gpuprof pack` later");
  }
  return EndLike(child.status);
}

}  // namespace gpuprof
