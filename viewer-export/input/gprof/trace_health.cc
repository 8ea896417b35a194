#include "viewer-export/input/gprof/trace_health.h"

#include <fmt/core.h>

#include <algorithm>

namespace gpuprof {
namespace {

constexpr size_t kMaxNotices = 64;

// In the order of format::Loss.
constexpr const char* kLossTexts[] = {
    "events dropped while recording",
    "CPU samples dropped while recording",
    "GPU records dropped while recording",
    "GPU records left out because they came without times",
    "buffers of GPU records that could not be read in full",
    "names truncated while recording",
    "events discarded from the start to keep within GPROF_MAX_SIZE",
};

void ExplainEnding(const TraceFile& file, bool is_cut, Notes& notes) {
  const Rank rank = file.info.process.rank;
  if (file.info.running) {
    notes.Add(NoteKind::kEndedEarly,
              file.spool_was_read
                  ? "still running; this is what it has recorded so far"
                  : "still running; up to the last 250 ms of events are not in the trace yet",
              rank);
  } else if (file.info.ending == format::Ending::kUnclean) {
    notes.Add(NoteKind::kEndedEarly,
              "a process was killed or crashed; its last events were recovered from its spool",
              rank);
  } else if (!file.info.ending && !is_cut) {
    const std::string spool =
        file.spool_problem.empty() ? "was not found" : "is unusable (" + file.spool_problem + ")";
    notes.Add(NoteKind::kEndedEarly,
              fmt::format("a trace has no end and its spool {}: up to the last 250 ms of events "
                          "are missing, or more if the file was cut short",
                          spool),
              rank);
  }
}

}  // namespace

void TraceHealth::Add(const FrameStatus& status) {
  for (const std::string& notice : status.notices) {
    if (notices.size() < kMaxNotices) notices.insert(notice);
  }
  for (const std::string& remark : status.remarks) {
    if (remarks.size() < kMaxNotices) remarks.insert(remark);
  }
  for (size_t i = 0; i < losses.size(); ++i) losses[i] = std::max(losses[i], status.losses[i]);
  if (status.kept_from != 0) most_discarded = status.discarded != 0 ? status.discarded : UINT64_MAX;
  // Damage may have taken the kept frames.
  if (missing_frames != 0) return;
  uint64_t& for_size = losses[static_cast<size_t>(format::Loss::kDiscardedForSize)];
  for_size = std::min(for_size, most_discarded);
}

uint64_t TraceHealth::Dropped() const {
  uint64_t dropped = 0;
  for (size_t i = 0; i < losses.size(); ++i) {
    if (static_cast<format::Loss>(i) != format::Loss::kNamesTruncated) dropped += losses[i];
  }
  return dropped;
}

void TraceHealth::Explain(const TraceFile& file, Rank rank, Notes& notes) const {
  const std::string& path = file.bytes.path;
  for (const std::string& notice : notices) notes.Add(NoteKind::kRecorderNotice, notice, rank);
  for (const std::string& remark : remarks) notes.Add(NoteKind::kRecorderRemark, remark, rank);
  for (size_t i = 0; i < losses.size(); ++i) {
    const bool keeps_event = static_cast<format::Loss>(i) == format::Loss::kNamesTruncated;
    notes.Count(keeps_event ? NoteKind::kNamesTruncated : NoteKind::kEventsDropped,
                i < std::size(kLossTexts) ? kLossTexts[i] : "losses of a newer kind", losses[i],
                rank);
  }
  const bool is_cut = cut_bytes != 0 && !file.info.ending;
  if (is_cut) {
    notes.Add(
        NoteKind::kDamage,
        fmt::format("{} is cut short or damaged at its end: its last {} bytes are unreadable, "
                    "and all after the first {:.3f} s of the process is missing",
                    path, cut_bytes, (file.info.alive_at - file.info.process.started_at) / 1e9));
  }
  const uint64_t damaged = damaged_bytes + (is_cut ? 0 : cut_bytes);
  if (damaged != 0 || missing_frames != 0) {
    notes.Add(NoteKind::kDamage,
              fmt::format("{} is damaged: {} bytes are unreadable, and {} of {} frames are missing",
                          path, damaged, missing_frames, file.next_sequence));
  }
  if (file.info.process_is_guessed) {
    notes.Add(NoteKind::kProcessGuessed,
              path + " has lost its process's description; rank and pid are from the file's name");
  }
  const bool counts_discards = losses[static_cast<size_t>(format::Loss::kDiscardedForSize)] != 0;
  if (file.info.kept_from && !counts_discards && file.info.process.keep_last == 0) {
    // The count was only in a spool that is missing.
    notes.Add(NoteKind::kEventsDropped,
              "events were discarded from the start to keep within GPROF_MAX_SIZE", rank);
  } else if (file.info.kept_from && !counts_discards) {
    notes.Add(
        NoteKind::kEarlyEventsDiscarded,
        fmt::format("GPROF_KEEP_LAST kept about the last {:g} s; earlier events were discarded",
                    file.info.process.keep_last / 1e9),
        rank);
  }
  ExplainEnding(file, is_cut, notes);
}

}  // namespace gpuprof
