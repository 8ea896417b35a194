// A run, made ready to be read. This is the one place that knows the order of the passes:
//
//   survey    what each trace holds, and its captures
//   numbers   which transfers of imported traces belong together, where their files do not say
//   transfers what the next two need, from one reading of each trace
//   clocks    how the hosts' clocks relate, from the collectives and messages between them
//   matching  when each rank came to each collective and message, on the common clock
//   steps     the repeating step, and when each rank began each one
//   GPUs      which processes use the same GPU, and when any of them kept it busy
//
// Each may use those before it, from all ranks. The pass that reads the events for the results
// follows.
#pragma once

#include <functional>
#include <memory>
#include <string_view>

#include "viewer-export/base/spill_buffer.h"
#include "viewer-export/base/team.h"
#include "viewer-export/job/families.h"
#include "viewer-export/job/job_gpus.h"
#include "viewer-export/job/matching.h"
#include "viewer-export/job/rank_clocks.h"
#include "viewer-export/job/runs.h"
#include "viewer-export/join/trace_reader.h"

namespace gpuprof {

// The passes that a result needs. One that has nothing to find in a run, such as the clocks of a
// single host, reads nothing.
struct Passes {
  bool gpu_work = false;  // The survey tells whether a trace has any.
  bool clocks = false, matching = false, shared_gpus = false, steps = false;

  static constexpr Passes All() { return {true, true, true, true, true}; }
  bool operator==(const Passes&) const = default;
  friend Passes operator|(Passes a, Passes b) {
    return {a.gpu_work || b.gpu_work, a.clocks || b.clocks, a.matching || b.matching,
            a.shared_gpus || b.shared_gpus, a.steps || b.steps};
  }
};

class JobSteps;

// The steps that --steps names.
struct StepChoice {
  bool steady = false;  // Those after the warm-up, in place of the next two.
  uint64_t first = 0, last = UINT64_MAX;
};

struct JobRequest {
  Passes passes;
  ReadOptions reading;
  // The passes compare all ranks, and only these stay in the job. If it is null, all do.
  std::function<bool(Rank)> is_selected;
  bool leader_reads_all = false;  // Rather than each member of the team its share.
  std::string step_name{};  // Of the range that marks a step. If it is empty, steps are found.
  std::optional<StepChoice> steps{};  // They narrow the window.
  std::string request_name{};         // Of the range that marks a request, or empty.
  std::optional<uint64_t> capture{};  // Counted from 0. It narrows the window too.
  // May show how far a long pass has come while it runs `pass`.
  std::function<void(std::string_view doing, uint64_t bytes, const std::function<void()>& pass)>
      watch = [](auto /*doing*/, auto /*bytes*/, const auto& pass) { pass(); };
};

// It is the same in all members of a team, but for `share` and `store`.
struct Job {
  Job() = default;
  Job(Job&&) = default;  // A copy's `share` would lie in the original.

  Run run;
  Traces share;  // Those of the run's traces that this member reads: whole ranks, or none.
  Families families;
  ReadOptions reading;
  Passes passes;
  std::string request_name;               // As --range gives it. If it is empty, one is found.
  RankClocks clocks;                      // Of all ranks, selected or not.
  std::unique_ptr<MatchedCalls> matched;  // Null without that pass, and for a single rank.
  std::unique_ptr<JobGpus> gpus;          // Null without that pass.
  std::shared_ptr<const JobSteps> steps;  // Null without that pass.
  Notes notes;                            // Those that hold for the whole run.
  // For what facts keep of each trace until all are read, so that merging need not copy it.
  std::shared_ptr<SpillBuffer> store = std::make_shared<SpillBuffer>();
};

// `notes` are those from opening the run.
Job PrepareJob(Run run, const JobRequest& request, Notes notes = {}, Team& team = Team::Alone());

}  // namespace gpuprof
