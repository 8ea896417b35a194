// GPROF_KEEP_WHEN: saves a snapshot of the trace after a slow range, in this process or another of
// its run. Each incident has a folder of its own.
//
// A snapshot holds every slow range since the previous one. The pause between snapshots doubles for
// as long as slow ranges keep coming, but stays well within the time that the trace keeps. Beyond
// the limits, the earlier snapshots with the shortest ranges are removed.
//
// For the writer thread alone. A failure leaves a remark, and the trace unharmed. Throws
// std::bad_alloc.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "collector/files/trace_copy.h"
#include "collector/flight_recorder/incident_board.h"

namespace gpuprof {

class IncidentKeeper {
 public:
  struct Limits {
    uint64_t keep_ns;          // For how long the trace keeps an event.
    uint64_t count, max_size;  // Of all snapshots.
  };

  IncidentKeeper(SlowRange rule, Limits limits, const TraceOutput& trace, const std::string& run);

  // As FlightRecorder::Follow.
  void Follow(format::ChannelView channel, format::Cursor from, uint64_t until,
              const format::ClockMap& clock) {
    slow_ranges_.Follow(channel, from, until, clock);
  }

  // Call it when the trace has `frames` frames, which hold all that happened before
  // facts.alive_at. With `is_last`, what is due or under way is finished at once.
  void Advance(uint32_t frames, const format::FrameFacts& facts, bool is_last);

  // Leaves a remark if the range's name seems to be misspelt. Call it before the last frame.
  void ExplainIfNeverSeen() const;

  void ReleaseDescriptors();

 private:
  struct Snapshot {
    Incident incident;
    std::string folder, file;
    uint64_t bytes = 0;
  };

  std::optional<NamedIncident> TakeDue(const format::FrameFacts& facts, bool is_last);
  void Begin(const NamedIncident& due, uint32_t frames, format::FrameFacts facts);
  void Continue(uint64_t deadline);
  void RemoveMildest();
  void NoteFailure(int error);
  std::string Describe(const Incident& incident) const;

  const SlowRange rule_;
  const Limits limits_;
  const TraceOutput& trace_;
  const std::string folder_, file_name_;
  const uint64_t shortest_pause_;
  SlowRanges slow_ranges_;
  IncidentBoard board_;

  std::optional<Incident> unsaved_;  // The longest that no snapshot has yet.
  // On the trace's clock.
  uint64_t begun_at_ = 0, pause_ = 0;
  std::optional<TraceCopy> copy_;
  Snapshot copied_;  // What `copy_` will be.
  std::vector<Snapshot> saved_;
};

}  // namespace gpuprof
