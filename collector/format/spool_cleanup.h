// Clears away the spools that this user's dead processes have left, so that they never add up.
#pragma once

#include <cstdint>
#include <string>

namespace gpuprof::format {

// How this process's spool is to begin its name in a shared folder. It tells apart containers that
// share /dev/shm, since each would take the other's traces to be gone.
std::string SharedSpoolPrefix();

// Removes the spools in `folder` whose trace is gone, and folds in those that wait there for a
// trace in another folder. A spool beside its trace is folded only if `parent` started its process.
// It looks at a bounded number of files, for a bounded time.
void TidySpools(const std::string& folder, uint32_t parent = 0);

}  // namespace gpuprof::format
