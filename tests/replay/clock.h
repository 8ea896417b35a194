// The replay's clock_gettime. Wall and monotonic time stand still between steps, for every thread
// and library of the process, and stay a constant distance apart.
#pragma once

#include <cstdint>

namespace gpuprof::replay {

// Says which recorded time is the first. Call it before forking, so that processes share an offset.
void StartClockAt(int64_t recorded_time);
int64_t ToMonotonic(int64_t recorded_time);
void AdvanceClockTo(int64_t recorded_time);
// From now on AdvanceClockTo waits, so that the replay runs no faster than the recording did.
void KeepPace();

}  // namespace gpuprof::replay
