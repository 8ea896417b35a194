// The signal that samples come by, and who is using it. sample_signal.cc changes these.
#pragma once

#include <atomic>

#include "collector/base/system.h"

namespace gpuprof {

inline constexpr int kSampleSignal = SIGURG;
inline constexpr SignalMask kSampleMask = MaskOf(kSampleSignal);

// Whether samples may ever be sent again. It is true from the first instruction, since threads may
// start before our constructor.
inline constinit std::atomic<bool> borrowing{true};
inline constinit std::atomic<bool> program_has_handler{false};
// The signals in whose handlers we have blocked ours, and the program has not.
inline constinit std::atomic<SignalMask> shielded{0};

}  // namespace gpuprof
