// The flight recorder, which discards the start of a trace to keep it within GPROF_KEEP_LAST and
// GPROF_MAX_SIZE.
//
// At half of either limit it begins a *successor*: a second file that gets every later frame of
// the trace too. Once a successor covers the duration, or the trace has no room for another frame,
// the successor is renamed over the trace. So no file is ever changed in place or copied, and each
// is whole at every moment.
//
// A successor starts with what later events need from the time that it lacks (kept_frames.h): the
// definitions (definitions.h), and the begins that are still open (open_events.h). To know those,
// the flight recorder reads every record that the writer does (pair_filter.h).
//
// For the writer thread alone. Throws std::bad_alloc.
#pragma once

#include <deque>

#include "collector/files/trace_output.h"
#include "collector/flight_recorder/definitions.h"
#include "collector/flight_recorder/open_events.h"
#include "collector/flight_recorder/pair_filter.h"

namespace gpuprof {

class FlightRecorder {
 public:
  struct Limits {
    uint64_t keep_ns = 0;  // 0 for all the time.
    uint64_t max_size = UINT64_MAX;
  };

  // `start` is the file's header and first frame, with which every successor begins too.
  FlightRecorder(Limits limits, TraceOutput& trace, std::string start);

  // Takes the records from `from` to `until`, which a FrameBuilder has accepted.
  void Follow(format::ChannelView channel, format::Cursor from, uint64_t until,
              const format::ClockMap& clock);

  // Takes each frame that was appended to the trace.
  void Append(std::string_view frame);

  // Begins and promotes successors as they fall due. Call it when `frames` frames are committed,
  // which hold every record that has been followed, and none from after facts.alive_at.
  void Advance(uint32_t frames, const format::FrameFacts& facts, format::SpoolHeader* spool);

  // Makes the trace smaller, and counts the loss. Returns false if it cannot. `frames` frames are
  // committed.
  bool DiscardOldest(uint32_t frames, format::SpoolHeader* spool);

  void ReleaseDescriptors();
  void RemoveSuccessors();

 private:
  struct Successor {
    TraceOutput file;
    uint64_t begun_at;  // In SteadyNs.
    uint64_t records_before;
  };

  bool IsDueBySize() const;
  void Begin(uint32_t frames, format::FrameFacts facts, uint64_t now);
  bool Promote(uint32_t frames, format::SpoolHeader* spool);
  void NoteFailure(int error);

  const Limits limits_;
  TraceOutput& trace_;
  const std::string start_;
  PairFilter filter_;
  OpenEvents open_;
  Definitions definitions_;
  std::deque<Successor> successors_;  // Oldest first.
  unsigned begun_ = 0;
  uint64_t next_begin_at_;  // In SteadyNs.
  uint32_t frames_at_last_ = 1;
  uint64_t bytes_since_last_ = 0, records_discarded_ = 0;
};

}  // namespace gpuprof
