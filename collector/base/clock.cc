#include "collector/base/clock.h"

#include "collector/base/small_file.h"
#include "collector/setting_values.h"

namespace gpuprof {

void ChooseClock(bool allow_counter) {
  internal::ticks_are_counter =
      allow_counter &&
      Trim(ReadSmallFile("/sys/devices/system/clocksource/clocksource0/current_clocksource")) ==
          arch::kCounterClockSource;
}

void AddClockPair(format::ClockMap& map) {
  if (!internal::ticks_are_counter) return;
  const ClockOffset reading = CompareClocks(arch::ReadCounter, MonotonicNs);
  map.Add({.ticks = reading.time, .ns = reading.time + reading.offset});
}

}  // namespace gpuprof
