#pragma once

#include <atomic>

namespace gpuprof {

// Whether the flight recorder is on its way to discarding events: from the start with
// GPROF_KEEP_LAST, and otherwise once the trace nears GPROF_MAX_SIZE. Sources write the definitions
// that would slow every call only then.
inline constinit std::atomic<bool> may_discard{false};

}  // namespace gpuprof
