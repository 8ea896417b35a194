#pragma once

#include <filesystem>

#include "viewer-export/model/trace.h"

namespace gpuprof {

// Creates the folder of -o, with its parents, unless it exists. Throws Error.
void CreateOutputFolder(const std::filesystem::path& folder);

// Narrows the umask, so that whoever cannot read all of `traces` cannot read the files that this
// process then creates in `folder`. Call it before any thread creates files.
void LimitReadersToThoseOf(Traces traces, const std::filesystem::path& folder);

}  // namespace gpuprof
