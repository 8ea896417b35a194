// The checks of `gpuprof doctor`. Each throws Error if it has no folder for its trial.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "collector/settings.h"

namespace gpuprof {

struct Finding {
  enum class State {
    kOk,
    kNote,     // Something is absent or works less well, which need not matter.
    kProblem,  // Something that is here will not be recorded.
  };

  State state;
  std::string subject, text;
  std::string remedy;  // Empty only if all is well.
};

using Findings = std::vector<Finding>;

struct Patient {
  std::string library;
  Settings settings;
  std::optional<std::string> python, mpi;  // If the user named them.
};

Findings CheckLibraryAndSampling(const Patient& patient);
Findings CheckSystemCalls(const Patient& patient);
Findings CheckOutput(const Patient& patient);
Findings CheckCuda(const Patient& patient);
Findings CheckPython(const Patient& patient);
Findings CheckMpi(const Patient& patient);
Findings CheckNccl(const Patient& patient);

}  // namespace gpuprof
