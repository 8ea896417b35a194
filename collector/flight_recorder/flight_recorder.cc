#include "collector/flight_recorder/flight_recorder.h"

#include "collector/base/process_tables.h"
#include "collector/flight_recorder/may_discard.h"
#include "collector/format/spool_recovery.h"

namespace gpuprof {
namespace {

// After beginning a successor, the writer waits this many times as long as that took. With many
// definitions and a short duration, it would otherwise do little else.
constexpr uint64_t kRestFactor = 20;

}  // namespace

FlightRecorder::FlightRecorder(Limits limits, TraceOutput& trace, std::string start)
    : limits_(limits),
      trace_(trace),
      start_(std::move(start)),
      next_begin_at_(SteadyNs() + limits.keep_ns / format::kMostSuccessors) {}

void FlightRecorder::Follow(format::ChannelView channel, format::Cursor from, uint64_t until,
                            const format::ClockMap& clock) {
  using format::RecordHeader;
  format::ClockSegment segment;
  for (const format::Cursor& cursor : filter_.Filter(channel, from, until)) {
    KeptRecord record = KeptRecord::At(channel, cursor.position, cursor.tid);
    const RecordHeader header = record.header;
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
  // Sources get a head start, so that the first successor knows of what they have under way.
  if (trace_.Size() > limits_.max_size / 4) may_discard = true;
  bytes_since_last_ += frame.size();
  for (Successor& successor : successors_) {
    if (const int error = successor.file.Append(frame)) return NoteFailure(error);
  }
}

bool FlightRecorder::IsDueBySize() const {
  const TraceOutput& newest = successors_.empty() ? trace_ : successors_.back().file;
  return newest.Size() >= limits_.max_size / 2 && bytes_since_last_ >= limits_.max_size / 8;
}

void FlightRecorder::Advance(uint32_t frames, const format::FrameFacts& facts,
                             format::SpoolHeader* spool) {
  const uint64_t now = SteadyNs();
  const bool has_duration = limits_.keep_ns != 0;
  if (has_duration && !successors_.empty() && now - successors_.front().begun_at >= limits_.keep_ns)
    Promote(frames, spool);
  const bool is_due_by_size = IsDueBySize();
  // The newer of two successors is then too large to be of use.
  if (is_due_by_size && successors_.size() == format::kMostSuccessors) {
    successors_.back().file.Remove();
    successors_.pop_back();
    --begun_;
  }
  if (successors_.size() < format::kMostSuccessors && frames != frames_at_last_ &&
      (is_due_by_size || (has_duration && now >= next_begin_at_))) {
    frames_at_last_ = frames;
    bytes_since_last_ = 0;
    const uint64_t cpu_before = KernelClockNs(CLOCK_THREAD_CPUTIME_ID);
    Begin(frames, facts, now);
    const uint64_t cost = KernelClockNs(CLOCK_THREAD_CPUTIME_ID) - cpu_before;
    next_begin_at_ = now + std::max(limits_.keep_ns / format::kMostSuccessors, kRestFactor * cost);
  }
}

bool FlightRecorder::DiscardOldest(uint32_t frames, format::SpoolHeader* spool) {
  if (successors_.empty() || successors_.front().file.Size() >= trace_.Size()) return false;
  // The loss is counted first, since a rename is slow and a kill does not interrupt it. If one
  // comes before the rename, the reader goes by the count in the old trace's kept frames.
  CountLoss(format::Loss::kDiscardedForSize,
            successors_.front().records_before - records_discarded_);
  Notice({"the trace reached GPROF_MAX_SIZE (", std::to_string(limits_.max_size),
          " bytes), so only its end is kept. Raise it, or record less with GPROF_CAPTURE or "
          "GPROF_TRACE"});
  return Promote(frames, spool);
}

void FlightRecorder::Begin(uint32_t frames, format::FrameFacts facts, uint64_t now) {
  const std::string path = format::SuccessorPath(trace_.Path(), begun_++ % format::kMostSuccessors);
  TraceOutput created;
  if (const int error = created.CreateAt(path)) return NoteFailure(error);
  successors_.push_back({std::move(created), now, filter_.Records()});
  TraceOutput& file = successors_.back().file;
  int error = file.Append(start_);
  facts.discarded = filter_.Records();
  KeptFrames kept(facts, frames - 1, [&](std::string_view frame) {
    if (error == 0) error = file.Append(frame);
  });
  // Contexts must lie outside the time that is kept, and not delay the begins that follow them.
  const uint64_t context_time = std::min(facts.alive_at - 1, open_.OldestTime());
  if (!definitions_.AddTo(kept, facts.alive_at, context_time)) {
    Notice({"the names, graph nodes and other definitions to keep took over ",
            std::to_string(Definitions::kMostBytes >> 20),
            " MiB, so later ones are lost once GPROF_KEEP_LAST or GPROF_MAX_SIZE discards their "
            "time. To keep all, raise those, or record less with GPROF_CAPTURE"});
  }
  if (!open_.AddTo(kept, facts.alive_at)) {
    Notice(
        {"too many ranges were open to keep them all once GPROF_KEEP_LAST or GPROF_MAX_SIZE "
         "discards the time that they began in. Look for ranges that are never ended"});
  }
  kept.Finish();
  if (error != 0) NoteFailure(error);
}

bool FlightRecorder::Promote(uint32_t frames, format::SpoolHeader* spool) {
  const auto set_length = [&](uint64_t bytes) {
    if (spool != nullptr) format::Store(spool->checkpoints[frames % 2].trace_bytes, bytes);
  };
  set_length(format::Checkpoint::kWholeFile);
  const int error = trace_.ReplaceWith(successors_.front().file);
  set_length(trace_.Size());
  if (error != 0) {
    NoteFailure(error);
    return false;
  }
  records_discarded_ = successors_.front().records_before;
  successors_.pop_front();
  return true;
}

// The trace itself is unharmed, and goes on growing until a later successor works.
void FlightRecorder::NoteFailure(int error) {
  RemoveSuccessors();
  Remark({"cannot write a shorter copy beside ", trace_.Path(), ": ", ErrorText(error),
          "; so the trace keeps more than GPROF_KEEP_LAST, and stops at GPROF_MAX_SIZE"});
}

void FlightRecorder::ReleaseDescriptors() {
  for (Successor& successor : successors_) successor.file.Close();
}

void FlightRecorder::RemoveSuccessors() {
  for (Successor& successor : successors_) successor.file.Remove();
  successors_.clear();
}

}  // namespace gpuprof
