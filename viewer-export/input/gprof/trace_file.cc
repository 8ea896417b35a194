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

void CheckFileHeader(const TraceBytes& bytes) {
  FrameReader reader(bytes);
  const std::string start(reader.Read(0, sizeof(FileHeader) + sizeof(format::FrameHeader)));
  if (format::kFileMagic.starts_with(start.substr(0, format::kFileMagic.size()))) {
    FileHeader header{};
    if (start.size() >= sizeof header) std::memcpy(&header, start.data(), sizeof header);
    if (header.version <= format::kFormatVersion) return;
    throw Error(fmt::format("{} has format version {}, but this gpuprof reads up to {}; upgrade it",
                            bytes.path, header.version, format::kFormatVersion));
  }
  // A trace whose first bytes were overwritten still has frames.
  if (bytes.path.ends_with(kTraceSuffix) && reader.After(0)) return;
  throw Error(bytes.path + " is not a gpuprof trace; give a .gprof file or the folder of a run");
}

std::optional<Process> FindProcess(const TraceBytes& bytes) {
  FrameReader reader(bytes);
  for (auto frame = reader.After(sizeof(FileHeader)); frame; frame = reader.After(frame->end)) {
    auto facts = ParseFrameFacts(frame->message);
    if (facts && facts->process) return std::move(facts->process);
  }
  return std::nullopt;
}

uint64_t FindKeptFrom(const TraceBytes& bytes) {
  FrameReader reader(bytes);
  auto frame = reader.After(sizeof(FileHeader));
  if (frame && frame->sequence == 0) frame = reader.After(frame->end);
  const auto facts = frame ? ParseFrameFacts(frame->message) : std::nullopt;
  return facts ? facts->kept_from : 0;
}

// Reads rank{N}-{host}-{pid}.gprof as far as it can.
Process GuessProcess(std::string_view path, const FrameFacts& last) {
  const std::string_view name = path.substr(path.rfind('/') + 1);
  Process process{
      .run = std::string(name), .started_at = last.alive_at, .wall_offset = last.wall_offset};
  const size_t first = name.find('-'), second = name.rfind('-');
  if (!name.starts_with("rank") || first == second) return process;
  std::from_chars(name.data() + std::strlen("rank"), name.data() + first, process.rank);
  std::from_chars(name.data() + second + 1, name.data() + name.size(), process.pid);
  process.host = name.substr(first + 1, second - first - 1);
  return process;
}

// Fills in what the end of the trace tells, and returns the last frame's facts.
std::optional<FrameFacts> ReadEnd(TraceFile& file) {
  FrameReader reader(file.bytes);
  std::optional<FrameFacts> last;
  file.symbols_at.reset();
  for (auto frame = reader.Before(file.bytes.Size()); frame; frame = reader.Before(frame->begin)) {
    const auto facts = ParseFrameFacts(frame->message);
    if (!facts) continue;
    if (!last) {
      last = facts;
      file.next_sequence = frame->sequence + 1;
      file.ending = facts->ending;
      file.alive_at = facts->alive_at;
    }
    if (!facts->has_symbols) break;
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

bool SeemsToRun(const Process& process, const FrameFacts& last) {
  const std::chrono::nanoseconds now = std::chrono::system_clock::now().time_since_epoch();
  const auto age = static_cast<int64_t>(now.count() - last.alive_at - last.wall_offset);
  if (age > kHeartbeatNs || age < -kHeartbeatNs) return false;
  static const std::string kBootId = [] {
    std::string id;
    std::ifstream("/proc/sys/kernel/random/boot_id") >> id;
    return id;
  }();
  return kBootId.empty() || !process.boot_id.starts_with(kBootId) || IsAliveHere(process.pid);
}

// Returns whether the spool settles if the process runs.
bool AttachSpool(TraceFile& file) {
  SpoolTail tail = format::ReadSpoolTail(file.SpoolPath(), file.bytes.path, file.process.token);
  // The file may have grown meanwhile, or been finished.
  file.bytes.file_bytes = SizeOfFile(file.bytes.path);
  file.spool_problem = tail.problem;
  file.running = tail.live;
  if (tail.status != SpoolTail::Status::kRecovered) return tail.live;

  file.spool_was_read = true;
  file.bytes.file_bytes = std::min(file.bytes.file_bytes, tail.trace_bytes);
  file.bytes.tail = std::move(tail.frames);
  file.lost_bytes = tail.damaged_bytes + (tail.trace_bytes - file.bytes.file_bytes);
  return true;
}

TraceFile Open(TraceBytes bytes, bool may_have_spool) {
  TraceFile file{.bytes = std::move(bytes)};
  CheckFileHeader(file.bytes);
  std::optional<Process> process = FindProcess(file.bytes);
  std::optional<FrameFacts> last = ReadEnd(file);
  bool state_is_known = false;
  if (!file.ending && may_have_spool) {
    file.process = process.value_or(Process());
    state_is_known = AttachSpool(file);
    last = ReadEnd(file);
  }
  if (!last) {
    throw Error(file.bytes.path +
                " holds no readable frame: it is cut short or damaged, or its process was killed "
                "as it started");
  }
  // The rank in a later description may have been corrected.
  if (last->process) process = last->process;
  file.process_is_guessed = !process;
  file.process = process ? std::move(*process) : GuessProcess(file.bytes.path, *last);
  file.running = !file.ending && (state_is_known ? file.running : SeemsToRun(file.process, *last));
  if (file.process.keep_last != 0) file.kept_from = FindKeptFrom(file.bytes);
  return file;
}

// A flight recorder will replace the file, and every pass must see the same bytes.
void CopyToMemory(TraceBytes& bytes) {
  std::string whole(FrameReader(bytes).Read(0, bytes.Size()));
  bytes = {bytes.path, 0, std::move(whole)};
}

}  // namespace

std::string TraceFile::SpoolPath() const {
  return process.spool_path.empty() ? bytes.path + std::string(format::kSpoolSuffix)
                                    : process.spool_path;
}

std::string_view TraceFile::Ended() const {
  constexpr std::string_view kWords[] = {"unclean", "exit", "exec", "timer", "limit"};
  const auto index = static_cast<size_t>(ending.value_or(format::Ending::kUnclean));
  return running ? "running" : kWords[index < std::size(kWords) ? index : 0];
}

TraceFile OpenTrace(const std::string& path) {
  constexpr int kAttempts = 20;
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    const struct stat before = StatusOfFile(path);
    TraceFile file = Open({path, static_cast<uint64_t>(before.st_size)}, true);
    if (file.process.keep_last == 0) return file;
    if (file.running) CopyToMemory(file.bytes);
    if (StatusOfFile(path).st_ino == before.st_ino) return file;
  }
  throw Error(path + " is replaced faster than it can be read; raise GPROF_KEEP_LAST");
}

TraceFile OpenTraceInMemory(const std::string& name, std::string content) {
  return Open({name, 0, std::move(content)}, false);
}

std::optional<Process> PeekProcess(const std::string& path) try {
  return FindProcess({path, SizeOfFile(path)});
} catch (const Error&) {
  return std::nullopt;
}

}  // namespace gpuprof
