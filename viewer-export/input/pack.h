#pragma once

#include <string>

#include "viewer-export/base/notes.h"
#include "viewer-export/symbols/symbolizer.h"

namespace gpuprof {

// Makes a trace readable anywhere: folds its spool in, and appends the names of its addresses.
// It only appends, and only what is new. Returns false, with a note and without changing the trace,
// if its process still runs or its spool must stay apart. Throws Error if it cannot read or write.
bool PackTrace(const std::string& path, Symbolizer& symbolizer, Notes& notes);

}  // namespace gpuprof
