#include "viewer-export/input/gprof/frame_order.h"

namespace gpuprof {

std::optional<uint64_t> FrameOrder::Admit(uint32_t sequence, const FrameStatus& status) {
  const bool is_kept = status.kept_from != 0;
  const bool continues = is_kept && expects_part_ && uint64_t{sequence} + 1 == next_sequence_;
  if (continues ? status.kept_part < next_part_ : sequence < next_sequence_) return std::nullopt;

  // The frames before a kept one were discarded, and are not missing.
  const uint64_t missing = is_kept ? status.kept_part - (continues ? next_part_ : 0)
                                   : sequence - next_sequence_ + (expects_part_ ? 1 : 0);
  next_sequence_ = uint64_t{sequence} + 1;
  next_part_ = uint64_t{status.kept_part} + 1;
  expects_part_ = is_kept && status.more_is_kept;
  return missing;
}

}  // namespace gpuprof
