#pragma once

#include <optional>
#include <string>
#include <vector>

#include "viewer-export/base/notes.h"
#include "viewer-export/model/ids.h"
#include "viewer-export/symbols/symbolizer.h"

namespace gpuprof {

// Packs in parallel, and returns how many it packed. A failure becomes a note, and does not stop
// the other files. `exited` is as for PackTrace.
size_t PackAll(const std::vector<std::string>& files, const SymbolPaths& paths, Notes& notes,
               std::optional<Pid> exited = {});

}  // namespace gpuprof
