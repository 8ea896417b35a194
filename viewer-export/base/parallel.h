#pragma once

#include <cstddef>
#include <functional>

namespace gpuprof {

// Calls `work(i)` for each i below `count`, on a few threads. The first exception stops the items
// that have not begun, and is rethrown.
void ParallelFor(size_t count, const std::function<void(size_t)>& work);

}  // namespace gpuprof
