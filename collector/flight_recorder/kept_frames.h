// Makes the trace frames that stand for a flight recording's discarded ones: see Frame.kept_from in
// trace.proto. One thread at a time. Throws std::bad_alloc.
#pragma once

#include <functional>
#include <vector>

#include "collector/flight_recorder/kept_record.h"
#include "collector/format/framing.h"

namespace gpuprof {

class KeptFrames {
 public:
  using Output = std::function<void(std::string_view frame)>;

  // `sequence` is that of the last frame that is discarded.
  KeptFrames(const format::FrameFacts& facts, uint32_t sequence, Output output);

  // The record's time is in nanoseconds. Its label and stack are in one dictionary, which must stay
  // as it is until Finish.
  void Add(KeptRecord record);
  void Finish();

 private:
  void EmptyRing();
  void WriteFrame(bool is_last);

  format::FrameFacts facts_;
  const uint32_t sequence_;
  const Output output_;
  format::FrameBuilder builder_;
  format::Framer framer_;
  // The builder repeats labels and functions for each ring, so records go to it many at a time.
  std::vector<uint64_t> ring_;
  KeptRecord::Dictionary dictionary_;
  uint32_t owner_ = 0;
};

}  // namespace gpuprof
