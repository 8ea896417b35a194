#include "collector/flight_recorder/incident_keeper.h"

#include <fcntl.h>

#include <chrono>
#include <cstdio>
#include <protozero/pbf_builder.hpp>

#include "collector/base/process_tables.h"
#include "collector/base/system.h"
#include "collector/format/framing.h"

namespace gpuprof {
namespace {

// For a post to stand, the GPU's records to arrive, and the requests that were held up to end.
constexpr uint64_t kSettlingTime = 200 * kMillisecond;
// For each time that the writer empties the rings.
constexpr uint64_t kCopyingTime = 5 * kMillisecond;
constexpr uint64_t kPausesInKeptTime = 4;

std::string DurationText(uint64_t ns) {
  return ns >= 10 * kMillisecond ? std::to_string(ns / kMillisecond) + "ms"
                                 : std::to_string(ns / 1000) + "us";
}

// "20270101T093000.250Z". libc's calendar would take the lock of the program's time zone.
std::string UtcText(uint64_t wall_ns) {
  using namespace std::chrono;
  const sys_time<milliseconds> time{milliseconds(wall_ns / kMillisecond)};
  const year_month_day date(floor<days>(time));
  const hh_mm_ss clock(time - floor<days>(time));
  char text[64];
  std::snprintf(text, sizeof text, "%04d%02u%02uT%02ld%02ld%02ld.%03ldZ", int{date.year()},
                unsigned{date.month()}, unsigned{date.day()}, clock.hours().count(),
                clock.minutes().count(), clock.seconds().count(), clock.subseconds().count());
  return text;
}

std::string LastFrame(uint32_t sequence, const format::FrameFacts& facts,
                      const std::string& remark) {
  std::string message(format::FrameBuilder(TheProcessTables()).Finish(facts));
  protozero::pbf_builder<format::FrameTag>(message).add_bytes(format::FrameTag::kRemarks, remark);
  return std::string(format::Framer().Wrap(message, sequence));
}

}  // namespace

IncidentKeeper::IncidentKeeper(SlowRange rule, Limits limits, const TraceOutput& trace,
                               const std::string& run)
    : rule_(std::move(rule)),
      limits_(limits),
      trace_(trace),
      folder_(trace.Path().substr(0, trace.Path().rfind('/') + 1).append(kIncidentFolder)),
      file_name_(trace.Path().substr(trace.Path().rfind('/') + 1)),
      shortest_pause_(std::min(kSecond, limits.keep_ns / kPausesInKeptTime)),
      slow_ranges_(rule_),
      board_(folder_, run) {}

void IncidentKeeper::Advance(uint32_t frames, const format::FrameFacts& facts, bool is_last) {
  const uint64_t now = facts.alive_at;
  // A range that soon ends is saved once, and whole.
  if (const auto found = slow_ranges_.TakeLongest(now, is_last ? 0 : shortest_pause_)) {
    if (!unsaved_ || found->duration > unsaved_->duration) unsaved_ = found;
  }
  const uint64_t deadline = is_last ? kNever : SteadyNs() + kCopyingTime;
  Continue(deadline);
  while (!copy_) {
    const std::optional<NamedIncident> due = TakeDue(facts, is_last);
    if (!due) return;
    const bool was_quiet = now - begun_at_ > limits_.keep_ns;
    pause_ = std::clamp(was_quiet ? 0 : 2 * pause_, shortest_pause_,
                        limits_.keep_ns / kPausesInKeptTime);
    begun_at_ = now;
    Begin(*due, frames, facts);
    Continue(deadline);
  }
}

std::optional<NamedIncident> IncidentKeeper::TakeDue(const format::FrameFacts& facts,
                                                     bool is_last) {
  const uint64_t now = facts.alive_at;
  if (!board_.Poll(now) && unsaved_ && (is_last || now >= begun_at_ + pause_)) {
    const Incident own = *unsaved_;
    MakeFolders(folder_);
    board_.Post(
        {own, UtcText(own.start + facts.wall_offset) + "-" + DurationText(own.duration) +
                  (own.is_open ? "-open-" : "-") + file_name_.substr(0, file_name_.rfind('.'))},
        now);
  }
  std::optional<NamedIncident> due = board_.Take(is_last ? kNever : now - kSettlingTime);
  // The snapshot will hold ours, whoever posted. Only a far longer range needs a folder in its
  // name.
  if (due && unsaved_ && unsaved_->duration <= 2 * due->incident.duration) unsaved_.reset();
  return due;
}

std::string IncidentKeeper::Describe(const Incident& incident) const {
  return "'" + rule_.name + (incident.is_open ? "' was still open after " : "' took ") +
         DurationText(incident.duration);
}

void IncidentKeeper::Begin(const NamedIncident& due, uint32_t frames, format::FrameFacts facts) {
  const std::string folder = folder_ + "/" + due.name;
  copied_ = {due.incident, folder, folder + "/" + file_name_};
  facts.ending = format::Ending::kSnapshot;
  const std::string why = "GPROF_KEEP_WHEN saved this snapshot: " + Describe(due.incident);
  const std::string partial = folder_ + "/." + file_name_ + ".part";
  if (const int error = copy_.emplace().Begin(trace_, LastFrame(frames, facts, why), partial)) {
    NoteFailure(error);
  }
}

void IncidentKeeper::Continue(uint64_t deadline) {
  if (!copy_) return;
  int error = copy_->Continue(deadline);
  if (error == 0 && !copy_->IsWhole()) return;
  if (error == 0) error = MakeFolders(copied_.folder);
  if (error == 0) error = copy_->Publish(copied_.file);
  if (error != 0) return NoteFailure(error);
  copied_.bytes = copy_->Size();
  copy_.reset();
  saved_.push_back(copied_);
  RemoveMildest();
  // Only the process that had the range knows its start, and speaks for all.
  if (copied_.incident.start != 0)
    LogWarning({Describe(copied_.incident), "; saved ", copied_.folder});
}

void IncidentKeeper::RemoveMildest() {
  // The user may have taken some away.
  std::erase_if(saved_, [](const Snapshot& old) { return access(old.file.c_str(), F_OK) != 0; });
  uint64_t bytes = 0;
  for (const Snapshot& snapshot : saved_) bytes += snapshot.bytes;
  while (saved_.size() > limits_.count || (saved_.size() > 1 && bytes > limits_.max_size)) {
    const auto mildest = std::ranges::min_element(saved_.begin(), saved_.end() - 1, {},
                                                  [](auto& old) { return old.incident.duration; });
    unlink(mildest->file.c_str());
    unlinkat(AT_FDCWD, mildest->folder.c_str(), AT_REMOVEDIR);  // It works for the last process.
    bytes -= mildest->bytes;
    saved_.erase(mildest);
    Remark(
        {"the snapshots of GPROF_KEEP_WHEN reached GPROF_KEEP_COUNT or GPROF_MAX_SIZE, so only "
         "the latest and those of the longest ranges are kept"});
  }
}

void IncidentKeeper::NoteFailure(int error) {
  copy_.reset();
  Remark({"GPROF_KEEP_WHEN could not save a snapshot in ", folder_, ": ", ErrorText(error)});
}

void IncidentKeeper::ExplainIfNeverSeen() const {
  if (!slow_ranges_.NameSeemsWrong() || !saved_.empty()) return;
  Remark({"GPROF_KEEP_WHEN found no range named '", rule_.name,
          "' in a process that has others; `gpuprof summary --report nvtx` lists them"});
}

void IncidentKeeper::ReleaseDescriptors() {
  if (copy_) copy_->ReleaseDescriptor();
}

}  // namespace gpuprof
