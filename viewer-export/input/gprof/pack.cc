#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>
#include <sys/utsname.h>

#include <cerrno>
#include <cstring>
#include <protozero/pbf_builder.hpp>
#include <thread>

#include "collector/format/spool_recovery.h"
#include "viewer-export/base/error.h"
#include "viewer-export/base/progress.h"
#include "viewer-export/input/gprof/event_decoder.h"
#include "viewer-export/input/gprof/packed_symbols.h"
#include "viewer-export/input/gprof/trace_file.h"
#include "viewer-export/input/gprof/wire.h"
#include "viewer-export/input/gprof_files.h"

namespace gpuprof {
namespace {

using format::FrameTag;

// The fields that a trace's last frame must have, to be repeated in the frames that now follow it.
std::string FactsOf(std::string_view message) {
  constexpr size_t kMaxFactsBytes = 256 << 10;
  std::string facts;
  protozero::pbf_builder<FrameTag> builder(facts);
  ForEachField<FrameTag>(message, [&](FrameTag tag, const WireField& field) {
    if (tag > FrameTag::kEnd || facts.size() + field.bytes.size() > kMaxFactsBytes) return;
    if (tag == FrameTag::kAliveAt || tag == FrameTag::kWallOffset) {
      builder.add_uint64(tag, field.number);
    } else {
      builder.add_bytes(tag, field.bytes.data(), field.bytes.size());
    }
  });
  return facts;
}

// Returns the facts of the last frame.
std::string CollectStacks(const TraceFile& file, StackTable& stacks) {
  FrameReader reader(file.bytes);
  std::string facts;
  for (auto frame = reader.After(sizeof(format::FileHeader)); frame;
       frame = reader.After(frame->end)) {
    trace_bytes_done += frame->end - frame->begin;
    try {
      facts = FactsOf(frame->message);
      DecodeStacks(frame->message, stacks);
    } catch (const MalformedMessage&) {
      continue;  // The frame stays in the file, and every report counts it.
    }
  }
  return facts;
}

ResolvedAddresses NewSymbols(const TraceFile& file, const StackTable& stacks,
                             Symbolizer& symbolizer, Notes& notes) {
  const ResolvedAddresses packed = ReadPackedSymbols(file);
  std::optional<RecordedFunctions> recorded;
  ResolvedAddresses symbols;
  for (const auto& [module, address] : stacks.Locations()) {
    if (module == nullptr || !module->HasSymbols()) continue;
    const SourceFrames* before = FindResolved(packed, *module, address);
    const SourceFrames* now = symbolizer.Resolve(*module, address);
    if (now == nullptr && before == nullptr) {
      if (!recorded) recorded = ReadRecordedFunctions(file);
      notes.Add(NoteKind::kSymbolsMissing, symbolizer.Problem(*module, *recorded));
    }
    if (now != nullptr && (before == nullptr || IsMoreDetailed(*now, *before))) {
      symbols[*module][address] = *now;
    }
  }
  return symbols;
}

[[noreturn]] void FailToWrite(const std::string& path, int error) {
  throw Error(fmt::format("cannot pack {}: {}", path, std::strerror(error)));
}

TraceFile Open(const std::string& path) {
  std::optional<TraceFile> file = OpenTraceFile(path);
  if (!file) throw Error("cannot pack " + path + ": it is not a gpuprof trace");
  return std::move(*file);
}

// Why no frame may be added to the file, or "".
std::string Obstacle(const TraceFile& file) {
  if (file.info.running) return "its process is still running";
  if (file.spool_was_read)
    return "its spool is damaged, in use or not writable, so keep the two together";
  if (file.info.ending) return "";
  if (!file.spool_problem.empty()) {
    return fmt::format("its spool is unusable ({}); remove {} to pack the rest", file.spool_problem,
                       file.SpoolPath());
  }
  // A spool that is missing from its own host is gone for good.
  if (utsname system{}; !file.info.process.spool_path.empty() && uname(&system) == 0 &&
                        file.info.process.host != system.nodename) {
    return fmt::format("its last events may still be in {}, so pack it on {}", file.SpoolPath(),
                       file.info.process.host);
  }
  return "";
}

// Without the spool, which may be on another host, only a later frame shows that none is missing.
bool HasAllUntil(const TraceFile& file, std::chrono::system_clock::time_point time) {
  const std::chrono::nanoseconds written(Raw(file.info.alive_at) + file.info.process.wall_offset);
  return !file.info.running || file.spool_was_read || written >= time.time_since_epoch();
}

std::string SnapshotEnd(const TraceFile& file, std::string_view last_message) {
  std::string message = FactsOf(last_message);
  protozero::pbf_builder<FrameTag> frame(message);
  {
    protozero::pbf_builder<format::EndTag> end(frame, FrameTag::kEnd);
    end.add_uint32(format::EndTag::kReason, Raw(format::Ending::kSnapshot));
    end.add_uint64(format::EndTag::kTime, Raw(file.info.alive_at));
  }
  return std::string(format::Framer().Wrap(message, file.next_sequence));
}

}  // namespace

void SaveSnapshot(const std::string& path, std::chrono::system_clock::time_point asked_at,
                  Output& output, Notes& notes) {
  using namespace std::chrono_literals;
  // An idle process writes a frame every 5 s, and a network folder is synced as often.
  const auto deadline = asked_at + 11s;
  TraceFile file = Open(path);
  while (!HasAllUntil(file, asked_at) && std::chrono::system_clock::now() < deadline) {
    std::this_thread::sleep_for(250ms);
    file = Open(path);
  }
  if (!HasAllUntil(file, asked_at)) {
    notes.Add(
        NoteKind::kEndedEarly,
        path + " has stopped growing and its spool is not here, so its last events may be missing");
  }
  if (file.lost_bytes != 0) {
    notes.Add(NoteKind::kDamage,
              fmt::format("{} bytes of {} or its spool are unreadable", file.lost_bytes, path));
  }

  FrameReader reader(file.bytes);
  uint64_t size = file.bytes.Size();
  std::string end;
  // A running process may be in the middle of a write.
  if (const auto last = file.info.running ? reader.Before(size) : std::nullopt) {
    size = last->end;
    end = SnapshotEnd(file, last->message);
  }
  constexpr uint64_t kChunkBytes = 1 << 20;
  for (uint64_t offset = 0; offset < size; offset += kChunkBytes) {
    output << reader.Read(offset, std::min(kChunkBytes, size - offset));
  }
  output << end;
  output.Finish();
}

void PackTrace(const std::string& path, Symbolizer& symbolizer, Notes& notes,
               std::optional<Pid> exited) {
  const format::File output(open(path.c_str(), O_WRONLY | O_CLOEXEC | O_NONBLOCK));
  if (!output) FailToWrite(path, errno);
  // Two packs take turns. Where locks do not work, both write the same bytes at the same place.
  flock(output.Get(), LOCK_EX);

  TraceFile file = Open(path);
  // The spool that a snapshot names is that of the trace which it was copied from.
  if (!file.info.running && file.info.ending != format::Ending::kSnapshot) {
    const Process& process = file.info.process;
    const auto death = process.pid == exited ? format::Ending::kExit : format::Ending::kUnclean;
    if (format::FoldSpool(file.SpoolPath(), path, process.token, death)) {
      file = Open(path);
    } else if (errno != 0) {
      FailToWrite(path, errno);
    }
  }
  if (const std::string obstacle = Obstacle(file); !obstacle.empty()) {
    throw Error(fmt::format("{} was not packed: {}", path, obstacle));
  }

  StackTable stacks;
  const std::string facts = CollectStacks(file, stacks);
  format::Framer framer;
  std::string frames;
  for (const std::string& symbols :
       EncodePackedSymbols(NewSymbols(file, stacks, symbolizer, notes))) {
    frames += framer.Wrap(facts + symbols, file.next_sequence++);
  }
  if (!format::WriteAt(output.Get(), frames, file.bytes.file_bytes)) {
    const int error = errno;
    // Half a frame would read as damage.
    FailToWrite(path, ftruncate(output.Get(), file.bytes.file_bytes) == 0 ? error : errno);
  }
}

}  // namespace gpuprof
