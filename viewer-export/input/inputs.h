// Finds the traces that the user's paths name.
#pragma once

#include <string>
#include <vector>

#include "viewer-export/base/notes.h"
#include "viewer-export/base/team.h"
#include "viewer-export/input/gprof/trace_file.h"

namespace gpuprof {

// The files named, and the .gprof files directly in the folders named, each once.
// Throws Error for a path that is missing, and if that leaves no file.
std::vector<std::string> FindTraces(const std::vector<std::string>& paths);

// A file that cannot be used becomes a note. Throws Error if none can. The team's members each open
// some, and all get the whole result.
std::vector<TraceFile> OpenTraces(const std::vector<std::string>& files, Notes& notes,
                                  Team& team = Team::Alone());

}  // namespace gpuprof
