#include "inject/session/launchers.h"

#include <algorithm>
#include <optional>

#include "collector/setting_values.h"
#include "inject/linking/base_name.h"
#include "inject/session/environment.h"

namespace gpuprof {
namespace {

std::string Named(std::string_view prefix, std::string_view id) {
  return id.empty() ? "" : std::string(prefix).append(id);
}

std::string PmixRun() { return Named("pmix-", GetVariable("PMIX_NAMESPACE")); }
std::string PalsRun() { return Named("pals-", GetVariable("PALS_APID")); }
std::string FluxRun() { return Named("flux-", GetVariable("FLUX_JOB_ID")); }
std::string NoRun() { return ""; }

std::string TorchRun() {
  const std::string_view id = GetVariable("TORCHELASTIC_RUN_ID");
  // torchrun's id is "none" without --standalone or --rdzv-id.
  if (id.empty() || id == "none") return "";
  const std::string_view restarts = GetVariable("TORCHELASTIC_RESTART_COUNT");
  return Named("torchrun-", id) + (restarts == "0" ? "" : Named("-r", restarts));
}

std::string SlurmRun() {
  // A batch script has a job id but no step, and may run many programs.
  const std::string_view step = GetVariable("SLURM_STEP_ID");
  if (step.empty()) return "";
  return Named("slurm-", GetVariable("SLURM_JOB_ID")) + Named(".", step) +
         Named("-r", GetVariable("SLURM_RESTART_COUNT"));
}

struct Launcher {
  std::string_view rank, size;
  std::string (*run)();
  std::string_view also_set;  // Must be set too, where `rank` is a common name.
};

// Innermost first: torchrun starts under MPI, and MPI under a scheduler.
constexpr Launcher kLaunchers[] = {
    {"RANK", "WORLD_SIZE", TorchRun, "WORLD_SIZE"},
    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", PmixRun},
    {"MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE", NoRun},
    {"PMI_RANK", "PMI_SIZE", NoRun},
    {"PMIX_RANK", "PMIX_SIZE", PmixRun},
    {"PALS_RANKID", "PALS_WORLD_SIZE", PalsRun},
    {"FLUX_TASK_RANK", "FLUX_JOB_SIZE", FluxRun},
    {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", SlurmRun},
};

std::optional<uint32_t> NumberIn(std::string_view variable) {
  const auto number = ParseUnsigned(GetVariable(variable));
  if (!number || *number > UINT32_MAX) return std::nullopt;
  return number;
}

bool IsLauncherName(std::string_view path) {
  static constexpr std::string_view kNames[] = {"gpuprof",
                                                "gpuprof-mpi",
                                                "mpirun",
                                                "mpiexec",
                                                "orterun",
                                                "orted",
                                                "prterun",
                                                "prted",
                                                "prte",
                                                "mpirun_rsh",
                                                "mpispawn",
                                                "hydra_pmi_proxy",
                                                "srun",
                                                "sbatch",
                                                "salloc",
                                                "slurmstepd",
                                                "palsd",
                                                "hydra_bstrap_proxy",
                                                "aprun",
                                                "jsrun",
                                                "flux",
                                                "flux-shell",
                                                "flux-broker",
                                                "torchrun",
                                                "torch.distributed.run",
                                                "torch.distributed.launch"};
  const std::string_view name = BaseName(path);
  return std::ranges::find(kNames, name) != std::end(kNames) || name.starts_with("mpirun.") ||
         name.starts_with("mpiexec.");
}

}  // namespace

Placement DetectPlacement() {
  std::optional<Placement> found;
  for (const Launcher& launcher : kLaunchers) {
    const auto rank = NumberIn(launcher.rank);
    if (!rank || (!launcher.also_set.empty() && GetVariable(launcher.also_set).empty())) continue;
    const uint32_t size = NumberIn(launcher.size).value_or(0);
    if (!found) {
      found = {*rank, size, launcher.run()};
    } else if (*rank == found->rank && size != 0 &&
               (size == found->world_size || found->world_size == 0)) {
      // This is one launcher under two names, as srun is when it provides PMI.
      found->world_size = size;
      if (found->run.empty()) found->run = launcher.run();
    }
  }
  if (found) {
    found->is_spawned =
        !GetVariable("OMPI_PARENT_PORT").empty() || GetVariable("PMI_SPAWNED") == "1";
  }
  return found.value_or(Placement{});
}

bool IsLauncher(const std::vector<std::string>& command) {
  if (command.empty()) return false;
  const std::string_view program = BaseName(command[0]);
  const bool interprets =
      program.starts_with("python") || program == "sh" || program == "bash" || program == "dash";
  if (!interprets) return IsLauncherName(program);
  for (size_t i = 1; i < command.size() && command[i] != "-c"; ++i) {
    if (!command[i].starts_with('-')) return IsLauncherName(command[i]);
  }
  return false;
}

}  // namespace gpuprof
