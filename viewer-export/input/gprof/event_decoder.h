#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <deque>
#include <functional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "collector/format/schema.h"
#include "viewer-export/model/label.h"
#include "viewer-export/model/stack_table.h"

namespace gpuprof {

// Times and durations are held within this, about 36 years, so that no difference overflows.
inline constexpr int64_t kMaxTime = int64_t{1} << 60;

inline int64_t RunTime(uint64_t trace_time, uint64_t to_run_time) {
  return std::clamp(static_cast<int64_t>(trace_time + to_run_time), -kMaxTime, kMaxTime);
}

// An event as recorded: begins and ends are not paired yet.
struct Event {
  format::Kind kind;
  uint16_t fields;
  uint32_t tid;
  const Label* label;                               // Never null. Lives as long as the decoder.
  int64_t time;                                     // Since the run began.
  std::array<uint64_t, format::kMaxFields> values;  // That of kStack is a StackId.

  bool Has(format::AnyField auto field) const { return (fields & format::Bit(field)) != 0; }
  uint64_t Get(format::AnyField auto field) const {
    return Has(field) ? values[static_cast<size_t>(field)] : 0;
  }
  int64_t Duration(format::Field field) const { return std::min<uint64_t>(Get(field), kMaxTime); }
};

// Turns the frames of one trace into events, with one Label and StackId for each distinct value.
class EventDecoder {
 public:
  using Sink = std::function<void(const Event&)>;

  EventDecoder(uint64_t to_run_time, StackTable& stacks, Sink sink);

  // Returns false if the message is malformed; its earlier events have been delivered by then.
  bool Decode(std::string_view frame_message);

 private:
  struct Shape {
    format::Kind kind;
    uint16_t fields;
    const Label* label;
  };

  const Label* Intern(std::string_view label_message);
  void ReadShapes(std::string_view frame_message);
  void ReadTrack(std::string_view message);

  uint64_t to_run_time_;
  StackTable& stacks_;
  Sink sink_;
  std::deque<Label> labels_;
  std::unordered_map<std::string, const Label*> labels_by_message_;

  // Of the current frame.
  std::vector<Shape> shapes_;
  std::vector<StackId> stack_ids_;
};

}  // namespace gpuprof
