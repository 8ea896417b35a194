// Stands in front of the functions of PyTorch's c10d library. `library` is a handle of
// libtorch_cpu.so, whose libraries are loaded and have not been used yet.
#pragma once

namespace gpuprof::distributed {

// Learns the process's rank. It is safe with any version, since all that it relies on is in a
// mangled name. Returns false if there is no such name.
bool WatchGroups(void* library);

// Records gloo's calls, for a version whose layouts are known. Returns false, having changed
// nothing, if the library lacks what we need.
bool WatchGloo(void* library);

}  // namespace gpuprof::distributed
