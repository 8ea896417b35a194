#include "collector/writer/writer.h"

#include <sys/resource.h>

#include "collector/base/clock.h"
#include "collector/format/spool_cleanup.h"
#include "collector/format/spool_recovery.h"

namespace gpuprof {
namespace {

using format::Load;
using format::Store;

constexpr uint64_t kHeartbeat = 5 * kSecond;
constexpr uint64_t kSyncInterval = 5 * kSecond;
constexpr uint32_t kFramesPerProcessMessage = 16;
// These bytes are kept free under the size limit, besides the Process message, for the frame that
// reports the limit.
constexpr size_t kLastFrameBytes = 1024;
constexpr uint64_t kSlicesInMaxSize = 8;

bool IsExec(std::optional<TraceEnd> trace_end) {
  return trace_end && trace_end->reason == format::Ending::kExec;
}

template <size_t kCapacity>
void Assign(format::FixedText<kCapacity>& target, std::string_view text) {
  Store(target.size, text.copy(target.bytes, kCapacity));
}

}  // namespace

Writer::Writer(const WriterOptions& options, const ProcessInfo& process,
               const format::ClockMap& clock, WriterLink& link)
    : options_(options),
      link_(link),
      clock_(clock),
      function_names_(options.max_size, process.started_at) {
  const auto give_up = [&](int error) {
    Fail({"cannot write a trace in ", options.folder, ": ", ErrorText(error),
          "; nothing is recorded. Set GPROF_OUTPUT to a writable folder with free space"});
  };
  if (const int error = trace_.Create(options.folder, process.FileStem())) {
    give_up(error);
    return;
  }
  const uint64_t token = RandomToken();
  CreateSpool(process.FileStem(), token);
  process_ = process.Encode(token, shared_spool_folder_.empty() ? "" : spool_.Path());
  const std::string_view frame = BuildFrame(std::nullopt);
  AddClockPair(clock_);
  // The spool is whole before the trace has a frame, so that no kill leaves one without the other.
  const std::string file_header = format::EncodeFileHeader();
  int error = trace_.Append(file_header);
  if (error == 0) {
    PublishSpool(token, frame);
    error = trace_.Append(frame);
  }
  if (error != 0) {
    trace_.Remove();
    spool_.Remove();
    give_up(error);
    return;
  }
  flight_ =
      std::make_unique<FlightRecorder>(FlightRecorder::Limits{process.keep_last, options.max_size},
                                       trace_, file_header + std::string(frame));
  if (options.keep_when) {
    incidents_ = std::make_unique<IncidentKeeper>(
        *options.keep_when,
        IncidentKeeper::Limits{process.keep_last, options.keep_count, options.max_size}, trace_,
        process.run);
  }
  Commit();
  LogDebug({"recording to ", trace_.Path()});
}

void Writer::PublishSpool(uint64_t token, std::string_view first_frame) {
  format::SpoolHeader* header = spool_.Header();
  if (header == nullptr) return;
  header->version = format::kSpoolVersion;
  header->token = token;
  if (const auto first = format::ParseFrameHeader(first_frame)) {
    header->first_frame_checksum = first->payload_checksum;
  }
  header->alive_at = MonotonicNs();
  header->checkpoints[0] = {trace_.Size(), wall_offset_, clock_};
  Assign(header->trace_path, trace_.Path());
  Assign(header->process, process_);
  MirrorProcessTables(&header->tables);
  Store(header->magic, format::kSpoolMagic);
}

void Writer::CreateSpool(const std::string& stem, uint64_t token) {
  const std::string suffix(format::kSpoolSuffix);
  if (trace_.SuitsSpool() && spool_.Create(trace_.Path() + suffix, 0666) == 0) return;
  const std::string name = "/" + format::SharedSpoolPrefix() + stem + "-" + ToHex(token) + suffix;
  int error = ENOENT;
  for (const std::string& folder : options_.spool_folders) {
    if (&folder == &options_.spool_folders.front()) MakeFolders(folder);
    error = spool_.Create(folder + name, 0600);
    if (error == 0) {
      shared_spool_folder_ = folder;
      return;
    }
  }
  constexpr std::string_view kAdvice =
      "; a kill would lose the last 250 ms. Set GPROF_SPOOL to a writable local folder with over "
      "256 MiB free";
  Remark({"cannot create a crash buffer: ",
          error == ENOSPC ? "too little space is free" : ErrorText(error), kAdvice});
}

Channel* Writer::NewSpooledChannel(ChannelSize size, ChannelUse use) {
  if (closed_ || !spool_.Exists()) return nullptr;
  void* memory = spool_.Grow(size.Bytes());
  if (memory == nullptr) {
    // If this matters, the trace itself will soon fail too, and that gets the one warning.
    if (errno == ENOSPC) {
      StoreRemark({kSpoolIsFull});
    } else {
      StoreRemark({"cannot grow the crash buffer ", spool_.Path(), ": ", ErrorText(errno),
                   "; a kill would lose the last 250 ms of some threads"});
    }
    return nullptr;
  }
  auto& header = *static_cast<format::ChannelHeader*>(memory);
  header.ring_words = size.ring_words;
  header.dictionary_words = size.dictionary_words;
  spool_.Publish();
  Channel* channel = Channel::CreateSparse(memory, size, use, link_);
  if (channel == nullptr) StoreRemark({kSpoolIsFull});
  return channel;
}

void Writer::Drain(Channel* channels, std::optional<TraceEnd> trace_end) {
  if (closed_ || (is_sealed_ && IsExec(trace_end))) return;
  if (std::exchange(is_sealed_, false) && !trace_end) {
    StoreRemark(
        {"an exec failed after the crash buffer had been removed for it, so a kill would "
         "lose the last 250 ms"});
    written_at_ = 0;  // The trace says that it has ended, until the next frame.
  }
  const uint64_t all_read_until = trace_end ? trace_end->time : MonotonicNs();
  readings_.clear();
  for (Channel* channel = channels; channel != nullptr; channel = channel->next) {
    const format::ChannelHeader& header = channel->Header();
    readings_.push_back({channel, header.cursors[frames_ % 2], Load(header.head)});
  }
  TakeMemberships();  // After the heads, so that no frame has a transfer without its group.
  // The clocks are read after the heads, so that every event's time is interpolated.
  const uint64_t now = MonotonicNs();
  AddClockPair(clock_);
  if (spool_.Header() != nullptr) Store(spool_.Header()->alive_at, now);
  DrainUntil(now, trace_end);
  if (!incidents_) return;
  incidents_->Advance(
      frames_, {.process = process_, .alive_at = all_read_until, .wall_offset = wall_offset_},
      /*is_last=*/closed_ || is_sealed_);
}

void Writer::DrainUntil(uint64_t now, std::optional<TraceEnd> trace_end) {
  while (const auto time = ChooseSlice(readings_, options_.max_size / kSlicesInMaxSize, clock_)) {
    ReadSlice();
    if (!closed_) WriteFrame(std::nullopt);
    if (closed_) return;
    AdvanceFlightRecorder(std::min(*time, now));
  }
  ReadSlice();
  if (incidents_ && trace_end) incidents_->ExplainIfNeverSeen();
  const bool due = process_has_changed_ || !builder_.Empty() || trace_end ||
                   written_revision_ != ProcessTablesRevision() ||
                   SteadyNs() - written_at_ >= kHeartbeat;
  if (due && !closed_) WriteFrame(trace_end);
  if (!closed_ && !is_sealed_) AdvanceFlightRecorder(now);
}

void Writer::ReadSlice() {
  for (Reading& reading : readings_) {
    while (!closed_ && reading.cursor.position != reading.slice_end) {
      const format::Cursor from = reading.cursor;
      if (!builder_.Add(reading.View(), reading.cursor, reading.slice_end, clock_)) {
        return Fail({"recording stopped: something overwrote the profiler's buffers"});
      }
      flight_->Follow(reading.View(), from, reading.cursor.position, clock_);
      if (incidents_) incidents_->Follow(reading.View(), from, reading.cursor.position, clock_);
      if (builder_.Full()) WriteFrame(std::nullopt);
    }
  }
}

void Writer::AdvanceFlightRecorder(uint64_t read_until) {
  read_until_ = std::max(read_until_, read_until);
  flight_->Advance(frames_,
                   {.process = process_,
                    .alive_at = read_until_,
                    .wall_offset = wall_offset_,
                    .functions = function_names_.All()},
                   spool_.Header());
}

void Writer::TakeMemberships() {
  const std::string added = memberships.EncodeFrom(memberships_taken_);
  if (added.empty()) return;
  process_ += added;
  process_has_changed_ = true;
  if (spool_.Header() != nullptr) Assign(spool_.Header()->process, process_);
}

std::string_view Writer::BuildFrame(std::optional<TraceEnd> trace_end) {
  const uint64_t revision = ProcessTablesRevision();
  const bool describe = frames_ < 2 || frames_ % kFramesPerProcessMessage == 0 || trace_end ||
                        revision != written_revision_ || process_has_changed_;
  process_has_changed_ = false;
  written_revision_ = revision;
  wall_offset_ = WallOffset();
  format::FrameFacts facts{.alive_at = trace_end ? trace_end->time : MonotonicNs(),
                           .wall_offset = wall_offset_,
                           .functions = function_names_.Add(builder_.NativeFrames())};
  if (describe) facts.process = process_;
  if (trace_end) facts.ending = trace_end->reason;
  return framer_.Wrap(builder_.Finish(facts), frames_);
}

// Discards old events if the size limit demands that. Returns false, with a notice, if the trace
// still has no room for so many bytes.
bool Writer::MakeRoom(size_t bytes) {
  while (trace_.Size() + bytes + process_.size() + kLastFrameBytes > options_.max_size) {
    if (flight_->DiscardOldest(frames_, spool_.Header())) continue;
    Notice({"recording stopped early: GPROF_MAX_SIZE (", std::to_string(options_.max_size),
            " bytes) leaves no room to keep the trace's end. Raise it"});
    return false;
  }
  if (trace_.HasRoomFor(bytes)) return true;
  Notice({"recording stopped early: the disk of ", options_.folder,
          " is nearly full, and the rest is left to the program. Set GPROF_OUTPUT to a folder "
          "with more free space"});
  return false;
}

void Writer::WriteFrame(std::optional<TraceEnd> trace_end) {
  std::string_view frame = BuildFrame(trace_end);
  if (!MakeRoom(frame.size())) {
    // What did not fit is left out, so the trace ends where its last frame did.
    trace_end = {format::Ending::kLimit, MonotonicNs() - (SteadyNs() - written_at_)};
    frame = BuildFrame(trace_end);
  }
  if (const int error = trace_.Append(frame)) return FailToWrite(error);
  Commit();
  if (trace_end) return EndTrace(*trace_end);
  flight_->Append(frame);
  link_.spool_may_grow = spool_.HasRoom();
  if (!trace_.SuitsSpool() && written_at_ - synced_at_ >= kSyncInterval) {
    trace_.Sync();
    synced_at_ = written_at_;
  }
}

void Writer::EndTrace(TraceEnd trace_end) {
  // Making room for the last frame may have counted a loss, which no frame has yet.
  if (written_revision_ != ProcessTablesRevision() && trace_.Append(BuildFrame(trace_end)) == 0) {
    Commit();
  }
  is_sealed_ = IsExec(trace_end);
  flight_->RemoveSuccessors();
  if (!is_sealed_) Close();
  if (spool_.Header() != nullptr) Store(spool_.Header()->state, format::SpoolHeader::kFinished);
  spool_.Remove();
}

void Writer::FailToWrite(int error) {
  if (error == ENOENT) {
    Fail({"recording stopped early: ", trace_.Path(), " was deleted while it was written"});
    return spool_.Remove();
  }
  Fail({"recording stopped early: cannot write to ", trace_.Path(), ": ", ErrorText(error),
        error == EFBIG ? ". Set GPROF_MAX_SIZE below the limit of `ulimit -f`"
                       : ". Set GPROF_OUTPUT to another folder"});
}

void Writer::Commit() {
  const uint32_t spare = ++frames_ % 2;
  written_at_ = SteadyNs();
  if (frames_ == 1) synced_at_ = written_at_;
  for (Reading& reading : readings_) reading.channel->Header().cursors[spare] = reading.cursor;
  if (format::SpoolHeader* header = spool_.Header()) {
    header->checkpoints[spare] = {trace_.Size(), wall_offset_, clock_};
    Store(header->commits, frames_);
  }
  for (Reading& reading : readings_) reading.channel->Release(reading.cursor.position);
  link_.frames = frames_;
  link_.progress.Notify();
}

// A spool folder that had no room for ours may be full of dead ones.
void Writer::TidySpools(uint32_t parent) {
  const bool is_beside_trace = spool_.Header() != nullptr && shared_spool_folder_.empty();
  if (trace_.SuitsSpool()) format::TidySpools(options_.folder, parent);
  for (const std::string& folder : options_.spool_folders) {
    format::TidySpools(folder, parent);
    if (is_beside_trace || folder == shared_spool_folder_) return;
  }
}

void Writer::FoldSpoolsOfChildren() {
  rusage children{};
  Syscall(SYS_getrusage, RUSAGE_CHILDREN, &children);
  if (children.ru_minflt != 0) TidySpools(ProcessId());
}

void Writer::Discard() {
  trace_.Remove();
  spool_.Remove();
  Close();
}

void Writer::Fail(MessageParts cause) {
  Notice(cause);
  if (spool_.Header() != nullptr) Store(spool_.Header()->state, format::SpoolHeader::kFailed);
  Close();
}

void Writer::Close() {
  if (flight_) flight_->RemoveSuccessors();
  trace_.Close();
  closed_ = true;
}

void Writer::ReleaseDescriptors() {
  if (flight_) flight_->ReleaseDescriptors();
  if (incidents_) incidents_->ReleaseDescriptors();
  trace_.Close();
}

}  // namespace gpuprof
