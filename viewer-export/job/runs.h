#pragma once

#include <span>
#include <string>
#include <vector>

#include "viewer-export/base/notes.h"
#include "viewer-export/base/team.h"
#include "viewer-export/input/inputs.h"
#include "viewer-export/model/trace.h"

namespace gpuprof {

// The processes of one job.
struct Run {
  std::string id;  // Printable, and the same each time the same files are read.
  uint32_t world_size = 0;
  std::vector<Trace> traces;  // By rank, then by start, with the start of the run in their clocks.
  uint64_t started_at = 0;    // On the wall clock. It tells apart runs that were given one id.
};

// Oldest first.
std::vector<Run> GroupIntoRuns(std::vector<Trace> traces);

// The runs in the files and folders of `paths`. What cannot be used becomes a note, and if that is
// everything, an Error.
std::vector<Run> OpenRuns(const std::vector<std::string>& paths, Notes& notes,
                          Team& team = Team::Alone(), Wanted wanted = Wanted::kAllFormats);

std::set<Rank> RanksOf(Traces traces);
inline bool HaveSeveralRanks(Traces traces) {
  return !traces.empty() && traces.front().process.rank != traces.back().process.rank;
}
std::vector<Traces> SplitByRank(Traces traces);

// Divides traces into `members` stretches of whole ranks, with about as many bytes in each. Some
// may be empty.
std::vector<Traces> ShareOut(Traces traces, size_t members);
inline Traces OwnShare(Traces traces, const Team& team) {
  return ShareOut(traces, team.Size())[team.Index()];
}

// That of the largest trace, rather than of a wrapper script.
std::string_view ProgramOf(Traces traces);
// "app, ranks 0-3, 5 processes, 1.250 s"
std::string DescribeTraces(Traces traces);
// The same after "Run 4f1c: ", for some or all of a run's traces.
std::string DescribeRun(const Run& run, Traces traces);

// Notes the ranks of the job that have no trace.
void NoteMissingRanks(const Run& run, Notes& notes);

}  // namespace gpuprof
