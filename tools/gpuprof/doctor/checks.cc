#include "tools/gpuprof/doctor/checks.h"

#include <fmt/core.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <set>

#include "collector/setting_values.h"
#include "tools/gpuprof/doctor/probes.h"
#include "tools/gpuprof/doctor/trial.h"
#include "tools/gpuprof/variable.h"
#include "viewer-export/base/error.h"
#include "viewer-export/base/quantities.h"

namespace gpuprof {
namespace {

namespace fs = std::filesystem;
using enum Finding::State;

std::vector<std::string> Probe(std::initializer_list<std::string> words) {
  std::vector<std::string> command = {std::string(kProbeName)};
  command.insert(command.end(), words);
  return command;
}

// How a trial's program failed, with its last words.
std::string Trouble(const Trial& trial) {
  if (const std::string error = trial.Told("error"); !error.empty()) return error;
  const auto last = std::ranges::find_if(
      trial.log.rbegin(), trial.log.rend(),
      [](const auto& line) { return !line.empty() && !line.starts_with("gprof: "); });
  return "a trial " + (trial.failure.empty() ? "recorded nothing" : trial.failure) +
         (last == trial.log.rend() ? "" : " (" + *last + ")");
}

// The library's warnings give the cause, and then the remedy in a sentence of its own.
Finding FromWarning(const std::string& subject, const std::string& warning,
                    const std::string& otherwise) {
  const size_t stop = warning.find(". ");
  return {kProblem, subject, warning.substr(0, stop),
          stop == warning.npos ? otherwise : warning.substr(stop + 2)};
}

Finding JudgeSampling(Trial trial, uint32_t wanted_hz) {
  std::vector<int64_t>& periods = trial.sample_periods;
  const auto denial = TextAfter(trial.log, "perf_event_open: ");
  if (const auto refusal = TextAfter(trial.warnings, "not sampled: ")) {
    return {kProblem, "sampling", *refusal,
            "Raise `ulimit -i`, or allow timer_create in the container's seccomp profile"};
  }
  if (periods.empty()) {
    return {kNote, "sampling", "400 ms of computing gave no sample", "Raise GPROF_SAMPLE_HZ"};
  }
  // The first ones come from the timer in either mode.
  const auto later = periods.begin() + periods.size() / 2;
  const auto median = later + (periods.end() - later) / 2;
  std::ranges::nth_element(later, median, periods.end());
  const double hz = 1e9 / std::max<int64_t>(*median, 1);
  const std::string text = fmt::format(
      "{}, at {:.0f} Hz for the {} Hz asked",
      denial ? "CPU timer (perf_event_open: " + *denial + ")" : "perf events", hz, wanted_hz);
  if (hz >= 0.8 * wanted_hz) return {kOk, "sampling", text};
  return {kNote, "sampling", text,
          denial ? "Times stay right, with fewer samples. For the full rate, ask for "
                   "kernel.perf_event_paranoid=2, or allow perf_event_open in the container"
                 : "This machine cannot sample that often; lower GPROF_SAMPLE_HZ"};
}

fs::path NearestExisting(fs::path path) {
  std::error_code error;
  while (!fs::exists(fs::symlink_status(path, error)) && path.has_relative_path()) {
    path = path.parent_path();
  }
  return path;
}

Finding JudgeDriver(const Trial& trial) {
  const std::string version = trial.Told("driver");
  if (version.empty() && trial.Told("error").starts_with("libcuda.so.1: cannot open")) {
    return {kNote, "driver", "no libcuda.so.1, so there is no GPU work to record here",
            "Check on a GPU node (srun --gpus 1 gpuprof doctor); a container needs --nv or --gpus"};
  }
  const std::string cuda = version.empty() ? "" : "for CUDA " + version + ", ";
  if (trial.Told("worked").empty()) {
    // Login nodes often have the driver's library.
    const bool has_no_device = trial.Told("error").ends_with("(100)");
    return {has_no_device ? kNote : kProblem, "driver", cuda + Trouble(trial),
            "CUDA fails here without the profiler too. See nvidia-smi and CUDA_VISIBLE_DEVICES, "
            "or check inside a job that has a free GPU"};
  }
  const std::string count = trial.Told("devices");
  return {kOk, "driver",
          fmt::format("{}with {} {}: {}", cuda, count, count == "1" ? "GPU" : "GPUs, the first",
                      trial.Told("device"))};
}

Finding JudgeCupti(const Trial& trial) {
  const auto path = TextAfter(trial.log, "tracing CUDA with ");
  if (path && trial.failure.empty() && trial.gpu_operations > 0) {
    return {kOk, "CUPTI", *path + " recorded a trial memset"};
  }
  const std::string remedy = "Set GPROF_CUPTI to the libcupti.so of the driver's CUDA version";
  for (const std::string_view start : {"not traced: ", "not all traced: ", "stopped early: "}) {
    if (const auto warning = TextAfter(trial.log, start)) {
      return FromWarning("CUPTI", *warning, path ? remedy : "Run without that tool");
    }
  }
  return {kProblem, "CUPTI", (path ? "with " + *path + ", " : "") + Trouble(trial), remedy};
}

// A library that one of NVIDIA's packages has installed for the program's Python, or "".
std::string LibraryOfPython(const Patient& patient, const std::string& pattern) {
  constexpr const char* kScript = R"(
import glob, sys
for folder in filter(None, sys.path):
    for path in sorted(glob.glob(glob.escape(folder) + "/nvidia/*/lib/" + sys.argv[1])):
        print("library", path)
)";
  return RunTrial({.command = {patient.python.value_or("python3"), "-c", kScript, pattern}})
      .Told("library");
}

// Those beside the first mpirun in PATH, which is where a module puts them, then the loader's.
std::vector<std::string> MpiCandidates() {
  static constexpr const char* kNames[] = {"libmpi.so.40", "libmpi.so.12", "libmpich.so.12",
                                           "libmpi_cray.so.12", "libmpi_abi.so.0"};
  std::vector<std::string> candidates;
  std::error_code error;
  for (const fs::path folder : Split(Variable("PATH"), ':')) {
    if (access((folder / "mpirun").c_str(), X_OK) != 0) continue;
    for (const char* relative : {"../lib", "../lib64", "../lib/release"}) {
      for (const char* name : kNames) {
        if (fs::exists(folder / relative / name, error))
          candidates.push_back(folder / relative / name);
      }
    }
    break;
  }
  candidates.insert(candidates.end(), std::begin(kNames), std::end(kNames));
  return candidates;
}

// "Open MPI v4.1.4" or "MPICH Version: 4.0.2"
std::string MpiName(const Trial& trial) {
  std::string name = trial.Told("version");
  std::ranges::replace(name, '\t', ' ');
  return name.empty() ? "an MPI" : name.substr(0, name.find(','));
}

}  // namespace

Findings CheckLibraryAndSampling(const Patient& patient) {
  const Trial trial = RunTrial({.command = Probe({"cpu"}), .library = patient.library});
  if (const auto refusal = TextAfter(trial.log, "are not recorded: ")) {
    return {FromWarning("kernel", *refusal, "Run without the filter")};
  }
  const std::string version = trial.Told("library");
  if (version.empty() || !trial.failure.empty()) {
    return {{kProblem, "library", patient.library + " does not work: " + Trouble(trial),
             "Install a release for this machine's architecture, or build gpuprof on it"}};
  }
  if (!trial.process) {
    throw Error(TextAfter(trial.log, "gprof: ").value_or("a trial left no trace"));
  }
  return {{kOk, "library", fmt::format("{}, version {}", patient.library, version)},
          JudgeSampling(trial, patient.settings.sample_hz)};
}

Findings CheckSystemCalls(const Patient&) {
  struct Need {
    long number;
    const char *call, *loss;
  };
  // Of the calls that the library can spare, these are missed in reports. Those for sampling are
  // judged with it.
  static constexpr Need kNeeds[] = {
      {SYS_getrusage, "getrusage", "a thread that is blocked looks like one that has no core"},
      {SYS_process_vm_readv, "process_vm_readv", "Python's threads may lack their names"},
      {SYS_shmget, "shmget", "a capture opens only in the process that triggers it"},
  };
  Findings findings;
  for (const auto& [number, call, loss] : kNeeds) {
    if (!RunTrial({.command = Probe({"call", std::to_string(number)})}).Told("allowed").empty()) {
      continue;
    }
    findings.push_back({kNote, "kernel", fmt::format("{} is refused, so {}", call, loss),
                        "Allow that call in the container's seccomp profile"});
  }
  if (!findings.empty()) return findings;
  return {{kOk, "kernel", "no other system call that reports need is refused"}};
}

Findings CheckOutput(const Patient& patient) try {
  const fs::path output = fs::absolute(patient.settings.output).lexically_normal();
  const fs::path folder = NearestExisting(output);
  const Trial trial =
      RunTrial({.command = Probe({"cpu"}), .library = patient.library, .folder = folder});
  const uint64_t free = fs::space(folder).available;
  const std::string place = fmt::format("{}, with {} free", output.native(), ReadableBytes(free));
  if (!trial.process) throw Error("no trace could be written to " + place);

  constexpr uint64_t kLittle = 100'000'000;
  Findings findings = {{kOk, "output", place}};
  if (free < kLittle) findings[0] = {kNote, "output", place, "Choose a roomier GPROF_OUTPUT"};
  if (const auto warning = TextAfter(trial.log, "cannot create a crash buffer: ")) {
    findings.push_back(FromWarning("crashes", "no crash buffer: " + *warning, "Set GPROF_SPOOL"));
  } else if (const fs::path spool = trial.process->spool_path; !spool.empty()) {
    findings.push_back({kNote, "crashes",
                        "that file system cannot hold crash buffers, so they go to " +
                            spool.parent_path().native(),
                        "After a kill, run `gpuprof pack` on each node to keep the last 250 ms"});
  } else {
    findings.push_back({kOk, "crashes", "crash buffers sit beside the traces"});
  }
  return findings;
} catch (const Error& error) {
  return {{kProblem, "output", error.what(),
           "Set GPROF_OUTPUT, or -o, to a writable folder with free space"}};
}

Findings CheckCuda(const Patient& patient) {
  const Finding driver = JudgeDriver(RunTrial({.command = Probe({"cuda"})}));
  if (driver.state != kOk) {
    return {driver,
            {kNote, "CUPTI", "not checked, as it needs a working driver",
             "It comes with the CUDA Toolkit, with PyTorch, and with gpuprof[cu12] or [cu13]"}};
  }
  TrialPlan plan{.command = Probe({"cuda"}), .library = patient.library};
  const Finding cupti = JudgeCupti(RunTrial(plan));
  if (cupti.state == kOk || !patient.settings.cupti.empty()) return {driver, cupti};

  // The library finds such a copy only through a program that has loaded that Python's packages.
  const std::string other = LibraryOfPython(patient, "libcupti.so.1[23]");
  plan.variables = {"GPROF_CUPTI=" + other};
  if (other.empty() || JudgeCupti(RunTrial(plan)).state != kOk) return {driver, cupti};
  return {driver,
          {kNote, "CUPTI", "only Python's copy works, which its own programs find by themselves",
           "For other programs, set GPROF_CUPTI=" + other}};
}

Findings CheckPython(const Patient& patient) {
  constexpr const char* kScript = R"(
import sys, time
print("version " + sys.version.split()[0])
print("path " + sys.executable)
while time.process_time() < 0.25:
    sum(range(10000))
)";
  const std::string python = patient.python.value_or("python3");
  const Trial trial = RunTrial({.command = {python, "-c", kScript},
                                .library = patient.library,
                                .variables = {"GPROF_SAMPLE_HZ=1000"}});
  if (trial.Told("version").empty()) {
    return {{patient.python || trial.started ? kProblem : kNote, "Python",
             python + ": " + (trial.started ? Trouble(trial) : trial.failure),
             "Name your program's Python with --python"}};
  }
  const std::string name = fmt::format("{} at {}", trial.Told("version"), trial.Told("path"));
  if (trial.has_python_frames) return {{kOk, "Python", name + " has its frames in stacks"}};
  return {{kProblem, "Python", name + " gave no Python frames",
           "They need sampling, and a dynamically linked CPython 3.9 to 3.15"}};
}

Findings CheckMpi(const Patient& patient) {
  Findings findings;
  std::set<fs::path> seen;
  for (const std::string& name : patient.mpi ? std::vector{*patient.mpi} : MpiCandidates()) {
    const Trial trial = RunTrial({.command = Probe({"mpi", name})});
    const std::string path = trial.Told("path");
    std::error_code error;
    if (path.empty()) {
      if (!patient.mpi && trial.Told("error").starts_with(name + ": cannot open")) continue;
      findings.push_back({kProblem, "MPI", Trouble(trial),
                          "Load your MPI's module, or give --mpi the libmpi that ldd shows for "
                          "your program"});
    } else if (seen.insert(fs::canonical(path, error)).second) {
      const std::string mpi = fmt::format("{} at {}", MpiName(trial), path);
      if (trial.Told("supported").empty()) {
        findings.push_back({kProblem, "MPI", mpi + " has the ABI of neither Open MPI nor MPICH",
                            "Its calls run unrecorded. GPROF_TRACE=-mpi silences the warning"});
      } else {
        findings.push_back({kOk, "MPI", mpi + " is supported"});
      }
    }
  }
  if (!findings.empty()) return findings;
  return {{kNote, "MPI", "no library was found",
           "If you use one, load its module, or name its libmpi with --mpi"}};
}

Findings CheckNccl(const Patient& patient) {
  constexpr const char* kName = "libnccl.so.2";
  constexpr uint64_t kFirstWithCommunicators = 22500;
  Findings findings;
  std::set<fs::path> seen;
  for (const std::string& name : {LibraryOfPython(patient, kName), std::string(kName)}) {
    if (name.empty()) continue;
    const Trial trial = RunTrial({.command = Probe({"nccl", name})});
    const std::optional<uint64_t> version = ParseUnsigned(trial.Told("version"));
    std::error_code error;
    if (!version) {
      if (trial.Told("error").starts_with(name + ": cannot open")) continue;
      findings.push_back({kNote, "NCCL", "not checked: " + Trouble(trial),
                          "Waits between ranks need NCCL 2.25 or later"});
    } else if (seen.insert(fs::canonical(trial.Told("path"), error)).second) {
      const uint64_t major = *version < 10000 ? 1000 : 10000;  // It gained a digit with 2.9.
      const std::string nccl =
          fmt::format("{}.{}.{} at {}", *version / major, *version % major / 100, *version % 100,
                      trial.Told("path"));
      findings.push_back(*version >= kFirstWithCommunicators
                             ? Finding{kOk, "NCCL", nccl + " is supported"}
                             : Finding{kNote, "NCCL",
                                       nccl + " gives times and bytes, but not who waited for whom",
                                       "Use NCCL 2.25 or later, which names its communicators"});
    }
  }
  if (const std::string_view off = Variable("NCCL_NVTX_DISABLE"); !off.empty() && off != "0") {
    findings.push_back({kNote, "NCCL", "NCCL_NVTX_DISABLE is set, which can hide NCCL's calls",
                        "Unset it, or only NCCL's kernels may be recorded"});
  }
  if (!findings.empty()) return findings;
  return {{kNote, "NCCL", "no library was found",
           "If you use one, load its module, or name your program's Python with --python"}};
}

}  // namespace gpuprof
