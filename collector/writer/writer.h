// Moves events from channels to the trace, keeping the spool in step. For the writer thread alone.
// On any failure it leaves a notice and becomes Closed. Throws std::bad_alloc.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "collector/channel/channel.h"
#include "collector/files/spool.h"
#include "collector/files/trace_output.h"
#include "collector/flight_recorder/flight_recorder.h"
#include "collector/flight_recorder/incident_keeper.h"
#include "collector/format/frame_builder.h"
#include "collector/format/framing.h"
#include "collector/writer/function_names.h"
#include "collector/writer/process_info.h"
#include "collector/writer/time_slices.h"
#include "collector/writer/writer_options.h"

namespace gpuprof {

class Writer {
 public:
  // Creates the trace, with its first frame, and the spool. `clock` holds the pairs taken so far.
  Writer(const WriterOptions& options, const ProcessInfo& process, const format::ClockMap& clock,
         WriterLink& link);

  // Null when the spool has no room, or there is none.
  Channel* NewSpooledChannel(ChannelSize size, ChannelUse use);

  // Writes what the list of channels holds, or else a heartbeat if one is due. With a `trace_end`,
  // also ends the trace and removes the spool. An exec may fail, so that ending only *seals* the
  // trace: nothing is written until a call without that ending.
  void Drain(Channel* channels, std::optional<TraceEnd> trace_end);

  // See format/spool_cleanup.h.
  void TidySpools(uint32_t parent = 0);
  // A program that ends cleanly may have killed its workers, as Python's Pool does.
  void FoldSpoolsOfChildren();

  void Discard();  // Removes the trace and the spool.
  void Fail(MessageParts cause);
  void ReleaseDescriptors();

  bool Closed() const { return closed_; }
  format::SpoolHeader* SpoolHeader() const { return spool_.Header(); }

 private:
  void CreateSpool(const std::string& stem, uint64_t token);
  void PublishSpool(uint64_t token, std::string_view first_frame);
  void DrainUntil(uint64_t now, std::optional<TraceEnd> trace_end);
  void ReadSlice();
  void AdvanceFlightRecorder(uint64_t read_until);
  std::string_view BuildFrame(std::optional<TraceEnd> trace_end);
  bool MakeRoom(size_t bytes);
  void WriteFrame(std::optional<TraceEnd> trace_end);
  void EndTrace(TraceEnd trace_end);
  void FailToWrite(int error);
  void Commit();
  void TakeMemberships();
  void Close();

  const WriterOptions& options_;
  WriterLink& link_;
  TraceOutput trace_;
  Spool spool_;
  std::unique_ptr<FlightRecorder> flight_;     // Set unless the trace could not be created.
  std::unique_ptr<IncidentKeeper> incidents_;  // Set with GPROF_KEEP_WHEN.
  std::string shared_spool_folder_;
  std::string process_;
  format::ClockMap clock_;
  format::FrameBuilder builder_{TheProcessTables()};
  format::Framer framer_;
  FunctionNames function_names_;
  std::vector<Reading> readings_;
  int64_t wall_offset_ = 0;
  uint32_t frames_ = 0;
  uint64_t written_revision_ = 0;
  uint64_t read_until_ = 0;                  // No event in the trace is later.
  uint64_t written_at_ = 0, synced_at_ = 0;  // In SteadyNs.
  bool closed_ = false, is_sealed_ = false, process_has_changed_ = false;
  size_t memberships_taken_ = 0;
};

}  // namespace gpuprof
