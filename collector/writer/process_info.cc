#include "collector/writer/process_info.h"

#include <sys/random.h>

#include <algorithm>
#include <charconv>
#include <protozero/pbf_builder.hpp>

#include "collector/base/small_file.h"
#include "collector/format/schema.h"
#include "collector/setting_values.h"
#include "collector/writer/redaction.h"

namespace gpuprof {
namespace {

// A time namespace shifts the monotonic clock, which is then no longer that of the boot.
std::string NameOfClock() {
  std::string name(Trim(ReadSmallFile("/proc/sys/kernel/random/boot_id")));
  // The first line is "monotonic", the seconds and the nanoseconds, in columns.
  const std::string offsets = ReadSmallFile("/proc/self/timens_offsets");
  std::string offset;
  for (const std::string_view word :
       Split(std::string_view(offsets).substr(0, offsets.find('\n')), ' ')) {
    if (!word.empty() && word != "monotonic") offset.append(" ").append(word);
  }
  return name.empty() || offset == " 0 0" ? name : name + offset;
}

}  // namespace

std::string ProcessInfo::FileStem() const {
  std::string safe_host = host;
  std::ranges::replace_if(safe_host, [](char c) { return c <= ' ' || c == '/'; }, '_');
  return "rank" + std::to_string(rank) + "-" + safe_host + "-" + std::to_string(pid);
}

std::string ProcessInfo::Encode(uint64_t token, const std::string& spool_path) const {
  using Tag = format::ProcessTag;
  constexpr size_t kMaxCommandBytes = 16 << 10;
  constexpr size_t kMaxIdBytes = 1 << 10;
  std::string bytes;
  protozero::pbf_builder<Tag> message(bytes);
  for (const std::string& word : records_all_arguments ? command : RedactCommand(command)) {
    if (bytes.size() + word.size() > kMaxCommandBytes) {
      const size_t room = kMaxCommandBytes - std::min(bytes.size(), kMaxCommandBytes);
      message.add_bytes(Tag::kCommand, word.substr(0, room) + "...");
      break;
    }
    message.add_bytes(Tag::kCommand, word);
  }
  message.add_bytes(Tag::kRun, run.substr(0, kMaxIdBytes));
  message.add_bool(Tag::kRunIsShared, run_is_shared);
  message.add_uint32(Tag::kRank, rank);
  message.add_uint32(Tag::kWorldSize, world_size);
  message.add_bytes(Tag::kHost, host);
  message.add_bytes(Tag::kBootId, NameOfClock());
  message.add_uint32(Tag::kPid, pid);
  message.add_uint32(Tag::kParentPid, parent_pid);
  message.add_uint64(Tag::kStartedAt, started_at);
  message.add_uint64(Tag::kWindowStart, window_start);
  message.add_sint64(Tag::kWallOffset, wall_offset);
  message.add_bytes(Tag::kSources, sources);
  message.add_uint32(Tag::kSampleHz, sample_hz);
  message.add_bytes(Tag::kVersion, GPUPROF_VERSION);
  message.add_fixed64(Tag::kToken, token);
  message.add_bytes(Tag::kSpoolPath, spool_path);
  message.add_bytes(Tag::kRecorder, recorder.substr(0, kMaxIdBytes));
  if (has_captures) message.add_bool(Tag::kHasCaptures, true);
  if (keep_last != 0) message.add_uint64(Tag::kKeepLast, keep_last);
  message.add_bytes(Tag::kLineage, lineage.substr(0, kMaxIdBytes));
  for (const uint32_t ancestor : ancestors) message.add_uint32(Tag::kAncestors, ancestor);
  return bytes;
}

bool Memberships::Add(const format::Membership& membership) {
  // Groups that a program makes and frees without end leave room for one that gives its rank.
  constexpr size_t kReserved = 4;
  const size_t room = std::size(entries_) - (membership.gives_rank ? 0 : kReserved);
  size_t index = count_;
  do {
    if (index >= room) return false;
  } while (!count_.compare_exchange_weak(index, index + 1));
  entries_[index].membership = membership;
  entries_[index].is_complete = true;
  return true;
}

std::string Memberships::EncodeFrom(size_t& next) const {
  using Tag = format::MembershipTag;
  std::string bytes;
  protozero::pbf_builder<format::ProcessTag> process(bytes);
  for (; next < count_ && entries_[next].is_complete; ++next) {
    const format::Membership& membership = entries_[next].membership;
    protozero::pbf_builder<Tag> message(process, format::ProcessTag::kMemberships);
    message.add_uint32(Tag::kLibrary, static_cast<uint32_t>(membership.library));
    message.add_uint64(Tag::kGroup, membership.group);
    message.add_uint32(Tag::kRank, membership.rank);
    message.add_uint32(Tag::kSize, membership.size);
    if (membership.is_unique) message.add_bool(Tag::kIsUnique, true);
    if (membership.gives_rank) message.add_bool(Tag::kGivesRank, true);
    if (membership.is_spawned) message.add_bool(Tag::kIsSpawned, true);
  }
  return bytes;
}

void Memberships::Clear() {
  for (size_t i = count_.exchange(0); i-- > 0;) entries_[i].is_complete = false;
}

uint64_t RandomToken() {
  uint64_t token = 0;
  if (Syscall(SYS_getrandom, &token, sizeof token, GRND_NONBLOCK) != sizeof token) {
    token = (KernelClockNs(CLOCK_REALTIME) ^ uint64_t{1} * ProcessId() << 40) * 0x9E3779B97F4A7C15;
  }
  return token | uint64_t{1} << 63;  // Never 0, and always 16 digits.
}

std::string ToHex(uint64_t value) {
  char digits[16];
  return {digits, std::to_chars(std::begin(digits), std::end(digits), value, 16).ptr};
}

}  // namespace gpuprof
