#include "collector/flight_recorder/flight_recorder.h"

#include "collector/base/process_tables.h"
#include "collector/format/spool_recovery.h"

namespace gpuprof {
namespace {

// After beginning a successor, the writer waits this many times as long as that took. With many
// definitions and a short duration, it would otherwise do little else.
constexpr uint64_t kRestFactor = 20;

}  // namespace

FlightRecorder::FlightRecorder(uint64_t keep_ns, TraceOutput& trace, std::string start)
    : keep_ns_(keep_ns),
      trace_(trace),
      start_(std::move(start)),
      next_begin_at_(SteadyNs() + keep_ns / format::kMostSuccessors) {}

void FlightRecorder::Follow(format::ChannelView channel, format::Cursor from, uint64_t until,
                            const format::ClockMap& clock) {
  using format::RecordHeader;
  format::ClockSegment segment;
  while (from.position < until) {
    KeptRecord record = KeptRecord::At(channel, from.position, from.tid);
    const RecordHeader header = record.header;
    from.position += 2 + std::popcount(header.fields);
    if (header.kind == format::kOwnerRecord) {
      from.tid = record.time;
      continue;
    }
    if (format::IsGpuOperation(header.kind)) continue;  // A GPU operation's time is not in ticks.
    if (!segment.Covers(record.time)) segment = clock.SegmentAt(record.time);
    record.time = segment.ToNs(record.time);
    if ((header.flags & RecordHeader::kInContext) != 0) {
      definitions_.Take(record, open_.ContextOf(record.tid));
    } else if (header.flags != 0 || header.kind == format::Kind::kUndefine) {
      definitions_.Take(record, {});
    } else {
      open_.Take(record);
    }
  }
  definitions_.EndBatch();
  open_.EndBatch();
}

void FlightRecorder::Append(std::string_view frame) {
  for (Successor& successor : successors_) {
    if (const int error = successor.file.Append(frame)) return NoteFailure(error);
  }
}

void FlightRecorder::Advance(uint32_t frames, const format::FrameFacts& facts,
                             format::SpoolHeader* spool) {
  const uint64_t now = SteadyNs();
  if (!successors_.empty() && now - successors_.front().begun_at >= keep_ns_)
    Promote(frames, spool);
  if (successors_.size() < format::kMostSuccessors && frames != frames_at_last_ &&
      now >= next_begin_at_) {
    frames_at_last_ = frames;
    const uint64_t cpu_before = KernelClockNs(CLOCK_THREAD_CPUTIME_ID);
    Begin(frames, facts, now);
    const uint64_t cost = KernelClockNs(CLOCK_THREAD_CPUTIME_ID) - cpu_before;
    next_begin_at_ = now + std::max(keep_ns_ / format::kMostSuccessors, kRestFactor * cost);
  }
}

void FlightRecorder::Begin(uint32_t frames, const format::FrameFacts& facts, uint64_t now) {
  const std::string path = format::SuccessorPath(trace_.Path(), begun_++ % format::kMostSuccessors);
  TraceOutput created;
  if (const int error = created.CreateAt(path)) return NoteFailure(error);
  successors_.push_back({std::move(created), now});
  TraceOutput& file = successors_.back().file;
  int error = file.Append(start_);
  KeptFrames kept(facts, frames - 1, [&](std::string_view frame) {
    if (error == 0) error = file.Append(frame);
  });
  // Contexts must lie outside the time that is kept, and not delay the begins that follow them.
  const uint64_t context_time = std::min(facts.alive_at - 1, open_.OldestTime());
  if (!definitions_.AddTo(kept, facts.alive_at, context_time)) {
    Notice({"GPROF_KEEP_LAST: the names, graph nodes and other definitions to keep took over ",
            std::to_string(Definitions::kMostBytes >> 20),
            " MiB, so later ones are lost once their time is discarded. To keep all, record "
            "with GPROF_CAPTURE instead"});
  }
  if (!open_.AddTo(kept)) {
    Notice({"GPROF_KEEP_LAST: too many ranges were open to keep all the old ones"});
  }
  kept.Finish();
  if (error != 0) NoteFailure(error);
}

void FlightRecorder::Promote(uint32_t frames, format::SpoolHeader* spool) {
  const auto set_length = [&](uint64_t bytes) {
    if (spool != nullptr) format::Store(spool->checkpoints[frames % 2].trace_bytes, bytes);
  };
  set_length(format::Checkpoint::kWholeFile);
  const int error = trace_.ReplaceWith(successors_.front().file);
  set_length(trace_.Size());
  if (error != 0) return NoteFailure(error);
  successors_.pop_front();
}

// The trace itself is unharmed, and goes on growing until a later successor works.
void FlightRecorder::NoteFailure(int error) {
  RemoveSuccessors();
  Remark({"GPROF_KEEP_LAST could not discard old events, so the trace keeps more: ",
          ErrorText(error)});
}

void FlightRecorder::ReleaseDescriptors() {
  for (Successor& successor : successors_) successor.file.Close();
}

void FlightRecorder::RemoveSuccessors() {
  for (Successor& successor : successors_) successor.file.Remove();
  successors_.clear();
}

}  // namespace gpuprof
