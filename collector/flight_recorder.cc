#include "collector/flight_recorder.h"

#include "collector/format/spool_recovery.h"
#include "collector/ledger.h"

namespace gpuprof {

FlightRecorder::FlightRecorder(uint64_t keep_ns, TraceFile& trace, std::string start)
    : keep_ns_(keep_ns),
      trace_(trace),
      start_(std::move(start)),
      builder_(TheLedger()),
      last_begun_at_(SteadyNs()) {}

void FlightRecorder::Append(std::string_view frame) {
  for (Successor& successor : successors_) {
    if (const int error = successor.file.Append(frame)) return NoteFailure(error);
  }
}

void FlightRecorder::Advance(uint32_t frames, format::FrameFacts facts,
                             format::SpoolHeader* spool) {
  const uint64_t now = SteadyNs();
  if (!successors_.empty() && now - successors_.front().begun_at >= keep_ns_)
    Promote(frames, spool);
  if (successors_.size() < format::kMostSuccessors && frames != frames_at_last_ &&
      now - last_begun_at_ >= keep_ns_ / format::kMostSuccessors) {
    last_begun_at_ = now;
    frames_at_last_ = frames;
    Begin(frames, facts);
  }
}

void FlightRecorder::Begin(uint32_t frames, format::FrameFacts facts) {
  if (!events_.AddTo(builder_)) {
    Notice(
        {"GPROF_KEEP_LAST: too many ranges were open, or names given, to keep all the old ones"});
  }
  facts.kept_from = facts.alive_at;
  const std::string_view lasting = framer_.Wrap(builder_.Finish(facts), frames - 1);
  const std::string path = format::SuccessorPath(trace_.Path(), begun_++ % format::kMostSuccessors);
  TraceFile file;
  if (const int error = file.CreateAt(path)) return NoteFailure(error);
  successors_.push_back({std::move(file), last_begun_at_});
  if (const int error = successors_.back().file.Append(start_ + std::string(lasting))) {
    NoteFailure(error);
  }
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
  Notice({"GPROF_KEEP_LAST could not discard old events, so the trace keeps more: ",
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
