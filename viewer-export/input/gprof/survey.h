#pragma once

#include "viewer-export/input/gprof/trace_file.h"

namespace gpuprof {

// Whether the trace has an event of a kind that `is_wanted`, found without decoding any. It lets a
// report keep nothing of a trace about which it will have nothing to say.
bool HoldsEvents(const TraceFile& file, bool (*is_wanted)(format::Kind));

// The same for one frame.
bool FrameHolds(std::string_view message, bool (*is_wanted)(format::Kind));

inline bool HoldsTransfers(const TraceFile& file) {
  return HoldsEvents(file, [](format::Kind kind) {
    return kind == format::Kind::kTransferStart || kind == format::Kind::kTransferEnd ||
           kind == format::Kind::kReplayNumbers;
  });
}

}  // namespace gpuprof
