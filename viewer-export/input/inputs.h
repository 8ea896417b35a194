// Finds and opens the traces that the user's paths name, whatever their format.
#pragma once

#include <string>
#include <vector>

#include "viewer-export/base/notes.h"
#include "viewer-export/base/team.h"
#include "viewer-export/model/trace.h"

namespace gpuprof {

// Which of a folder's files are taken.
enum class Wanted : uint8_t { kAllFormats, kOurTraces, kOtherFormats };

// The files named, and the traces directly in the folders named, each once. Our exports are taken
// only from a folder that holds no other trace. Throws Error for a path that is missing, and if
// that leaves no file.
std::vector<std::string> FindTraces(const std::vector<std::string>& paths,
                                    Wanted wanted = Wanted::kAllFormats);

// Whether the file holds another tool's recording, rather than an export of ours or anything else.
bool IsRecording(const std::string& path);

// A file that cannot be used becomes a note. Throws Error if none can. The team's members each open
// some, and all get the whole result.
std::vector<Trace> OpenTraces(const std::vector<std::string>& files, Notes& notes,
                              Team& team = Team::Alone());

}  // namespace gpuprof
