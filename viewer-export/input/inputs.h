// Finds and opens the traces that the user's paths name, whatever their format.
#pragma once

#include <string>
#include <vector>

#include "viewer-export/base/notes.h"
#include "viewer-export/base/team.h"
#include "viewer-export/model/trace.h"

namespace gpuprof {

// The files named, and the traces directly in the folders named, each once.
// Throws Error for a path that is missing, and if that leaves no file.
std::vector<std::string> FindTraces(const std::vector<std::string>& paths);

// A file that cannot be used becomes a note. Throws Error if none can. The team's members each open
// some, and all get the whole result.
std::vector<Trace> OpenTraces(const std::vector<std::string>& files, Notes& notes,
                              Team& team = Team::Alone());

}  // namespace gpuprof
