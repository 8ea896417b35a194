// The flight recorder, which keeps only about the last GPROF_KEEP_LAST of a trace.
//
// Twice in each such duration it begins a *successor*: a second file that gets every later frame of
// the trace too. Once a successor covers the duration, it is renamed over the trace. So no file is
// ever changed in place or copied, and each is whole at every moment.
//
// A successor starts with what later events need from the time that it lacks (kept_frames.h): the
// definitions (definitions.h), and the begins that are still open (open_events.h). To know those,
// the flight recorder reads every record that the writer does.
//
// For the writer thread alone. Throws std::bad_alloc.
#pragma once

#include <deque>

#include "collector/files/trace_output.h"
#include "collector/flight_recorder/definitions.h"
#include "collector/flight_recorder/open_events.h"

namespace gpuprof {

class FlightRecorder {
 public:
  // `start` is the file's header and first frame, with which every successor begins too.
  FlightRecorder(uint64_t keep_ns, TraceOutput& trace, std::string start);

  // Takes the records from `from` to `until`, which a FrameBuilder has accepted.
  void Follow(format::ChannelView channel, format::Cursor from, uint64_t until,
              const format::ClockMap& clock);

  // Takes each frame that was appended to the trace.
  void Append(std::string_view frame);

  // Begins and promotes successors as they fall due. Call it when `frames` frames are committed,
  // which hold every event from before facts.alive_at.
  void Advance(uint32_t frames, const format::FrameFacts& facts, format::SpoolHeader* spool);

  void ReleaseDescriptors();
  void RemoveSuccessors();

 private:
  struct Successor {
    TraceOutput file;
    uint64_t begun_at;  // In SteadyNs.
  };

  void Begin(uint32_t frames, const format::FrameFacts& facts, uint64_t now);
  void Promote(uint32_t frames, format::SpoolHeader* spool);
  void NoteFailure(int error);

  const uint64_t keep_ns_;
  TraceOutput& trace_;
  const std::string start_;
  OpenEvents open_;
  Definitions definitions_;
  std::deque<Successor> successors_;  // Oldest first.
  unsigned begun_ = 0;
  uint64_t next_begin_at_;  // In SteadyNs.
  uint32_t frames_at_last_ = 1;
};

}  // namespace gpuprof
