#pragma once

#include <cstdint>
#include <optional>

#include "viewer-export/input/gprof/frame_status.h"

namespace gpuprof {

// Follows the sequence numbers of a trace's frames, and the parts of its kept frames.
class FrameOrder {
 public:
  // How many frames are missing before this one. Nothing if it, or a later one, was read before.
  std::optional<uint64_t> Admit(uint32_t sequence, const FrameStatus& status);

 private:
  uint64_t next_sequence_ = 0;
  uint64_t next_part_ = 0;
  bool expects_part_ = false;
};

}  // namespace gpuprof
