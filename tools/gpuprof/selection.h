#pragma once

#include <functional>
#include <vector>

#include "tools/gpuprof/commands.h"
#include "viewer-export/job/job.h"

namespace gpuprof {

// The runs that the paths, --run and --rank select, and how to read them. It is the same in all
// members of a team.
class Selection {
 public:
  // Without --run, it gets the runs, oldest first, and removes those that are not to be read.
  using ChooseRuns = std::function<void(std::vector<Run>& runs, const Team& team)>;
  static void KeepAllRuns(std::vector<Run>& /*runs*/, const Team& /*team*/) {}
  static void KeepNewestRun(std::vector<Run>& runs, const Team& team);

  Selection(const Arguments& arguments, const ChooseRuns& choose,
            Wanted wanted = Wanted::kAllFormats);

  // A job for each run, oldest first. Neither they nor any of them is empty.
  std::vector<Job> Prepare(Passes passes) &&;
  Job PrepareNewest(Passes passes) && { return std::move(std::move(*this).Prepare(passes).back()); }

 private:
  Team& team_;
  JobRequest request_;
  std::vector<Run> runs_;
  Notes notes_;
};

// The paths and options that another command needs to read the same, for a shell.
std::string SelectionWords(const Arguments& arguments);

StepChoice StepsOf(const std::string& value);  // Of --steps. Throws UsageError.
SymbolPaths SymbolPathsOf(const Arguments& arguments);

}  // namespace gpuprof
