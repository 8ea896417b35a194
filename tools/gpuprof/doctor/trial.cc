#include "tools/gpuprof/doctor/trial.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <spawn.h>
#include <sys/wait.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstring>
#include <fstream>
#include <thread>

#include "collector/setting_values.h"
#include "tools/gpuprof/doctor/probes.h"
#include "tools/gpuprof/variable.h"
#include "viewer-export/base/error.h"
#include "viewer-export/base/scratch_file.h"
#include "viewer-export/input/gprof_files.h"
#include "viewer-export/job/job.h"

namespace gpuprof {
namespace {

namespace fs = std::filesystem;
using Words = std::vector<std::string>;

// A driver without persistence mode takes many seconds to start on a large node.
constexpr std::chrono::seconds kPatience{60};

std::string_view NameOf(std::string_view variable) {
  return variable.substr(0, variable.find('='));
}

Words EnvironmentOf(const TrialPlan& plan, const fs::path& folder) {
  Words variables = plan.variables;
  variables.insert(variables.end(), {"LD_PRELOAD=" + plan.library, "GPROF_LOG=debug",
                                     "GPROF_OUTPUT=" + folder.native()});
  constexpr std::string_view kKept[] = {"GPROF_SAMPLE_HZ", "GPROF_CUPTI", "GPROF_SPOOL",
                                        "GPROF_CLOCK"};
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view name = NameOf(*entry);
    if (name.starts_with("GPROF_") && std::ranges::count(kKept, name) == 0) continue;
    if (std::ranges::count(variables, name, NameOf) == 0) variables.emplace_back(*entry);
  }
  return variables;
}

std::vector<char*> Pointers(const Words& words) {
  std::vector<char*> pointers;
  pointers.reserve(words.size() + 1);
  for (const std::string& word : words) pointers.push_back(const_cast<char*>(word.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

// Returns how it failed, or "".
std::string Await(pid_t child) {
  const auto deadline = std::chrono::steady_clock::now() + kPatience;
  int status = 0;
  while (waitpid(child, &status, WNOHANG) == 0) {
    if (std::chrono::steady_clock::now() > deadline) {
      kill(child, SIGKILL);  // Not waited for: it may be stuck in a driver.
      return fmt::format("did not end within {} s", kPatience.count());
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  if (WIFSIGNALED(status)) return fmt::format("was ended by: {}", strsignal(WTERMSIG(status)));
  return status == 0 ? "" : fmt::format("exited with {}", WEXITSTATUS(status));
}

Words LinesOf(const fs::path& path) {
  Words lines;
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) lines.push_back(line);
  return lines;
}

void RunCommand(const TrialPlan& plan, const fs::path& folder, Trial& trial) {
  const fs::path out = folder / "stdout", log = folder / "stderr";
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, out.c_str(), O_WRONLY | O_CREAT, 0600);
  posix_spawn_file_actions_addopen(&files, STDERR_FILENO, log.c_str(), O_WRONLY | O_CREAT, 0600);
  std::error_code ignored;
  const std::string program = plan.command[0] == kProbeName
                                  ? fs::read_symlink("/proc/self/exe", ignored).native()
                                  : plan.command[0];
  const Words variables = EnvironmentOf(plan, folder);
  std::signal(SIGCHLD, SIG_DFL);  // If this is inherited as ignored, the status is thrown away.
  pid_t child = 0;
  const int error = posix_spawnp(&child, program.c_str(), &files, nullptr,
                                 Pointers(plan.command).data(), Pointers(variables).data());
  posix_spawn_file_actions_destroy(&files);
  trial.started = error == 0;
  trial.failure = trial.started ? Await(child) : fmt::format("cannot run: {}", strerror(error));
  trial.log = LinesOf(log);
  for (const std::string& line : LinesOf(out)) {
    const size_t space = std::min(line.find(' '), line.size());
    trial.told[line.substr(0, space)] = Trim(line.substr(space));
  }
}

class TrialObserver final : public Observer {
 public:
  explicit TrialObserver(Trial& trial) : trial_(trial) {}

  void Begin(const TraceContext& context) override { stacks_ = &context.stacks; }
  void OnOperation(const Operation&, const Call*) override { ++trial_.gpu_operations; }
  void OnSample(const Sample& sample) override {
    if (!sample.HasStack()) return;
    trial_.sample_periods.push_back(sample.sampled);
    trial_.has_python_frames |=
        std::ranges::any_of(stacks_->OfSample(sample.stack), &StackFrame::is_python);
  }

 private:
  Trial& trial_;
  StackNames* stacks_ = nullptr;
};

// There may be several, where a script starts the program.
void ReadTraces(const fs::path& folder, Trial& trial) {
  const auto is_trace = [](const fs::path& path) { return path.extension() == kTraceSuffix; };
  if (std::ranges::none_of(fs::directory_iterator(folder), is_trace)) return;
  TrialObserver observer(trial);
  Notes notes;
  for (Run& run : OpenRuns({folder}, notes)) {
    const Job job = PrepareJob(std::move(run), {});
    for (const Trace& trace : job.share) {
      trial.process = trace.process;
      ReadTrace(trace, job.reading, observer, notes);
    }
  }
  trial.warnings = notes.Lines();
}

}  // namespace

ScratchFolder::ScratchFolder(const fs::path& parent) {
  std::string name = fs::absolute(parent) / ".gprof-doctor-XXXXXX";
  if (mkdtemp(name.data()) == nullptr) {
    throw Error(fmt::format("cannot write in {}: {}", parent.native(), std::strerror(errno)));
  }
  path_ = name;
}

ScratchFolder::~ScratchFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

std::string Trial::Told(const std::string& key) const {
  const auto found = told.find(key);
  return found == told.end() ? "" : found->second;
}

Trial RunTrial(const TrialPlan& plan) {
  const ScratchFolder folder(plan.folder.value_or(TemporaryFolder()));
  Trial trial;
  RunCommand(plan, folder.Path(), trial);
  ReadTraces(folder.Path(), trial);
  return trial;
}

std::optional<std::string> TextAfter(const Words& lines, std::string_view start) {
  for (const std::string& line : lines) {
    if (const size_t at = line.find(start); at != line.npos) return line.substr(at + start.size());
  }
  return std::nullopt;
}

}  // namespace gpuprof
