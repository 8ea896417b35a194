#pragma once

#include <array>
#include <cstdint>
#include <set>
#include <string>

#include "viewer-export/base/notes.h"
#include "viewer-export/input/gprof/frame_status.h"
#include "viewer-export/input/gprof/trace_file.h"

namespace gpuprof {

// What a trace lacks, gathered while it is read.
struct TraceHealth {
  std::set<std::string> notices, remarks;
  std::array<uint64_t, format::kMaxLossReasons> losses{};
  uint64_t damaged_bytes = 0;  // Between frames.
  uint64_t cut_bytes = 0;      // After the last frame.
  uint64_t missing_frames = 0;
  uint64_t most_discarded = 0;  // As the kept frames tell.

  void Add(const FrameStatus& status);
  // Events that the process could not record.
  uint64_t Dropped() const;
  // Explains all of the above, and how the process ended if that costs events.
  void Explain(const TraceFile& file, Rank rank, Notes& notes) const;
};

}  // namespace gpuprof
