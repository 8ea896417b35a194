#pragma once

#include <string>
#include <vector>

#include "viewer-export/base/notes.h"
#include "viewer-export/symbols/symbolizer.h"

namespace gpuprof {

struct PackCounts {
  size_t packed = 0;
  size_t failed = 0;
};

// Packs in parallel. A failure becomes a note, and does not stop the other files.
PackCounts PackAll(const std::vector<std::string>& files, const SymbolPaths& paths, Notes& notes);

}  // namespace gpuprof
