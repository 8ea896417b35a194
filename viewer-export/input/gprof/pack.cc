#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>
#include <sys/utsname.h>

#include <cerrno>
#include <cstring>
#include <protozero/pbf_builder.hpp>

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

}  // namespace

void PackTrace(const std::string& path, Symbolizer& symbolizer, Notes& notes,
               std::optional<Pid> exited) {
  const format::File output(open(path.c_str(), O_WRONLY | O_CLOEXEC | O_NONBLOCK));
  if (!output) FailToWrite(path, errno);
  // Two packs take turns. Where locks do not work, both write the same bytes at the same place.
  flock(output.Get(), LOCK_EX);

  TraceFile file = Open(path);
  if (!file.info.running) {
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
