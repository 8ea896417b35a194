#include "viewer-export/input/gprof/trace_file.h"

#include <fmt/core.h>
#include <sys/stat.h>

#include <cerrno>
#include <charconv>
#include <chrono>
#include <csignal>
#include <cstring>
#include <fstream>

#include "collector/format/spool_recovery.h"
#include "viewer-export/base/error.h"
#include "viewer-export/input/gprof/frame_status.h"
#include "viewer-export/input/gprof_files.h"

namespace gpuprof {
namespace {

using format::FileHeader;
using format::SpoolTail;

constexpr int64_t kHeartbeatNs = 10'000'000'000;

struct stat StatusOfFile(const std::string& path) {
  struct stat status;
  if (stat(path.c_str(), &status) != 0) {
    throw Error(fmt::format("cannot read {}: {}", path, std::strerror(errno)));
  }
  if (!S_ISREG(status.st_mode)) throw Error(path + " is not a trace: it is not a regular file");
  return status;
}

uint64_t SizeOfFile(const std::string& path) { return StatusOfFile(path).st_size; }

bool IsGprof(const TraceBytes& bytes) {
  FrameReader reader(bytes);
  const std::string start(reader.Read(0, sizeof(FileHeader) + sizeof(format::FrameHeader)));
  if (start.empty() && !bytes.path.ends_with(kTraceSuffix)) throw Error(bytes.path + " is empty");
  if (format::kFileMagic.starts_with(start.substr(0, format::kFileMagic.size()))) {
    FileHeader header{};
    if (start.size() >= sizeof header) std::memcpy(&header, start.data(), sizeof header);
    if (header.version <= format::kFormatVersion) return true;
    throw Error(fmt::format("{} has format version {}, but this gpuprof reads up to {}; upgrade it",
                            bytes.path, header.version, format::kFormatVersion));
  }
  // A trace whose first bytes were overwritten still has frames.
  return bytes.path.ends_with(kTraceSuffix) && reader.After(0);
}

std::optional<Process> FirstDescription(const TraceBytes& bytes) {
  FrameReader reader(bytes);
  for (auto frame = reader.After(sizeof(FileHeader)); frame; frame = reader.After(frame->end)) {
    auto status = ParseFrameStatus(frame->message);
    if (status && status->process) return std::move(status->process);
  }
  return std::nullopt;
}

// It has all memberships. Every sixteenth frame has a description, so the search is short.
std::optional<Process> LastDescription(const TraceBytes& bytes) {
  FrameReader reader(bytes);
  for (auto frame = reader.Before(bytes.Size()); frame; frame = reader.Before(frame->begin)) {
    auto status = ParseFrameStatus(frame->message);
    if (status && status->process) return std::move(status->process);
  }
  return std::nullopt;
}

std::optional<HostTime> FindKeptFrom(const TraceBytes& bytes) {
  FrameReader reader(bytes);
  auto frame = reader.After(sizeof(FileHeader));
  if (frame && frame->sequence == 0) frame = reader.After(frame->end);
  const auto status = frame ? ParseFrameStatus(frame->message) : std::nullopt;
  return status && status->kept_from != 0 ? std::optional(HostTime{status->kept_from})
                                          : std::nullopt;
}

// Reads rank{N}-{host}-{pid}.gprof as far as it can.
Process GuessProcess(std::string_view path, const FrameStatus& last) {
  const std::string_view name = path.substr(path.rfind('/') + 1);
  Process process{
      .run = std::string(name), .started_at = last.alive_at, .wall_offset = last.wall_offset};
  const size_t first = name.find('-'), second = name.rfind('-');
  if (!name.starts_with("rank") || first == second) return process;
  uint32_t rank = 0, pid = 0;
  std::from_chars(name.data() + std::strlen("rank"), name.data() + first, rank);
  std::from_chars(name.data() + second + 1, name.data() + name.size(), pid);
  process.rank = Rank{rank};
  process.pid = Pid{pid};
  process.host = name.substr(first + 1, second - first - 1);
  return process;
}

// Fills in what the end of the trace tells, and returns the last frame's status.
std::optional<FrameStatus> ReadEnd(TraceFile& file) {
  FrameReader reader(file.bytes);
  std::optional<FrameStatus> last;
  file.symbols_at.reset();
  for (auto frame = reader.Before(file.bytes.Size()); frame; frame = reader.Before(frame->begin)) {
    const auto status = ParseFrameStatus(frame->message);
    if (!status) continue;
    if (!last) {
      last = status;
      file.next_sequence = frame->sequence + 1;
      file.info.ending = status->ending;
      file.info.alive_at = status->alive_at;
    }
    if (!status->has_symbols) break;
    file.symbols_at = frame->begin;
  }
  return last;
}

bool IsAliveHere(uint32_t pid) {
  if (pid == 0 || pid > INT32_MAX || (kill(pid, 0) != 0 && errno != EPERM)) return false;
  std::string status;
  std::getline(std::ifstream(fmt::format("/proc/{}/stat", pid)), status);
  return status.find(") Z ") == std::string::npos;
}

bool SeemsToRun(const Process& process, const FrameStatus& last) {
  const std::chrono::nanoseconds now = std::chrono::system_clock::now().time_since_epoch();
  const auto age = static_cast<int64_t>(now.count() - Raw(last.alive_at) - last.wall_offset);
  if (age > kHeartbeatNs || age < -kHeartbeatNs) return false;
  static const std::string kBootId = [] {
    std::string id;
    std::ifstream("/proc/sys/kernel/random/boot_id") >> id;
    return id;
  }();
  return kBootId.empty() || !process.boot_id.starts_with(kBootId) || IsAliveHere(Raw(process.pid));
}

// Returns whether the spool settles if the process runs.
bool AttachSpool(TraceFile& file) {
  SpoolTail tail =
      format::ReadSpoolTail(file.SpoolPath(), file.bytes.path, file.info.process.token);
  // The file may have grown meanwhile, or been finished.
  file.bytes.file_bytes = SizeOfFile(file.bytes.path);
  file.spool_problem = tail.problem;
  file.info.running = tail.live;
  if (tail.status != SpoolTail::Status::kRecovered) return tail.live;

  file.spool_was_read = true;
  file.bytes.file_bytes = std::min(file.bytes.file_bytes, tail.trace_bytes);
  file.bytes.tail = std::move(tail.frames);
  file.lost_bytes = tail.damaged_bytes + (tail.trace_bytes - file.bytes.file_bytes);
  return true;
}

std::optional<TraceFile> Open(TraceBytes bytes, bool may_have_spool) {
  if (!IsGprof(bytes)) return std::nullopt;
  TraceFile file{.info = {.path = bytes.path}, .bytes = std::move(bytes)};
  std::optional<Process> process = FirstDescription(file.bytes);
  std::optional<FrameStatus> last = ReadEnd(file);
  bool state_is_known = false;
  if (!file.info.ending && may_have_spool) {
    file.info.process = process.value_or(Process());
    state_is_known = AttachSpool(file);
    last = ReadEnd(file);
  }
  if (!last) {
    throw Error(file.bytes.path +
                " holds no readable frame: it is cut short or damaged, or its process was killed "
                "as it started");
  }
  if (auto latest = last->process ? last->process : LastDescription(file.bytes)) {
    process = std::move(latest);
  }
  file.info.process_is_guessed = !process;
  file.info.process = process ? std::move(*process) : GuessProcess(file.bytes.path, *last);
  file.info.running = !file.info.ending &&
                      (state_is_known ? file.info.running : SeemsToRun(file.info.process, *last));
  file.info.kept_from = FindKeptFrom(file.bytes);
  file.info.bytes = file.bytes.Size();
  return file;
}

// A flight recorder may replace the file, and every pass must see the same bytes. A file that is
// too large to copy is replaced seldom, and the FrameReader notices if it is.
bool IsWorthCopying(const TraceFile& file) {
  constexpr uint64_t kMostBytes = 256 << 20;
  if (file.info.process.keep_last != 0) return true;
  const bool nears_limit =
      file.info.kept_from || access(format::SuccessorPath(file.bytes.path, 0).c_str(), F_OK) == 0;
  return nears_limit && file.bytes.Size() <= kMostBytes;
}

void CopyToMemory(TraceBytes& bytes) {
  std::string whole(FrameReader(bytes).Read(0, bytes.Size()));
  bytes = {bytes.path, 0, std::move(whole)};
}

}  // namespace

std::string TraceFile::SpoolPath() const {
  const std::string& elsewhere = info.process.spool_path;
  return elsewhere.empty() ? bytes.path + std::string(format::kSpoolSuffix) : elsewhere;
}

std::optional<TraceFile> OpenTraceFile(const std::string& path) {
  constexpr int kAttempts = 20;
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    const struct stat before = StatusOfFile(path);
    std::optional<TraceFile> file = Open({path, static_cast<uint64_t>(before.st_size)}, true);
    if (!file) return file;
    if (file->info.running && IsWorthCopying(*file)) CopyToMemory(file->bytes);
    if (file->info.running) file->bytes.inode = before.st_ino;
    if (StatusOfFile(path).st_ino == before.st_ino) return file;
  }
  throw Error(path +
              " is replaced faster than it can be read; raise GPROF_KEEP_LAST or GPROF_MAX_SIZE");
}

std::optional<TraceFile> OpenTraceFile(const std::string& name, std::string content) {
  return Open({name, 0, std::move(content)}, false);
}

std::optional<TraceFile> OpenTraceFile(const std::string& name, ScratchBytes content) {
  const uint64_t size = content.Size();
  return Open({.path = name, .file_bytes = size, .scratch = std::move(content)}, false);
}

std::optional<Process> PeekProcess(const std::string& path) try {
  return LastDescription({path, SizeOfFile(path)});
} catch (const Error&) {
  return std::nullopt;
}

}  // namespace gpuprof
