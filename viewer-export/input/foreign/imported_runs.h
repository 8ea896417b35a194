// Works out which imported traces are one job, and their ranks. Other tools' files name no run.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "viewer-export/base/notes.h"
#include "viewer-export/model/trace.h"

namespace gpuprof::foreign {

// From a name such as "rank3.json", "app_rank-3.sqlite" or "worker3.1623.pt.trace.json".
std::optional<Rank> RankInName(std::string_view file_name);

// Gives each imported trace its run, its rank and the name of its clock, and drops one that is the
// beginning of another. It leaves our own traces alone.
void ResolveImports(std::vector<Trace>& traces, Notes& notes);

}  // namespace gpuprof::foreign
