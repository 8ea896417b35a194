// Keeps the exports of two runs from mixing in one folder. A name proves nothing, since users' own
// files are named like our exports, and folded stacks have no place for a signature. So each export
// gets an extended attribute with its run, its size and its time.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "tools/gpuprof/output_folder.h"
#include "viewer-export/job/runs.h"

namespace gpuprof {

// Marks the files just `written` as this run's. Removes those that are marked as another run's, are
// still as they were written, and are not being read. Tells the user of both those, and of files
// without a mark that are named as exports of ranks that were not converted.
void ReplaceEarlierExports(const std::filesystem::path& folder, const Run& run,
                           const std::vector<std::string>& written, const InputGuard& inputs);

}  // namespace gpuprof
