#include "viewer-export/export/chrome_tracks.h"

#include <fmt/core.h>

#include "viewer-export/export/escape.h"

namespace gpuprof {
namespace {

constexpr uint32_t kMaxLinuxId = 1 << 22;

// The program's own name for a thing outranks the system's.
std::string_view NameOf(uint32_t id, const std::map<uint32_t, Name>& aliases,
                        const std::map<uint32_t, Name>& names = {}) {
  for (const auto* table : {&aliases, &names}) {
    if (const auto found = table->find(id); found != table->end()) return found->second.View();
  }
  return {};
}

std::string WithName(const std::string& thing, std::string_view name) {
  return name.empty() ? thing : fmt::format("{} ({})", thing, name);
}

void WriteNameAndOrder(std::string_view level, uint64_t pid, uint64_t tid, const std::string& name,
                       uint64_t order, Output& output) {
  const std::string start = fmt::format(
      ",\n{{\"ph\":\"M\",\"ts\":0,\"pid\":{},\"tid\":{},\"name\":\"{}", pid, tid, level);
  output << start << R"(_name","args":{"name":)" << JsonString(name) << "}}";
  output << start << R"(_sort_index","args":{"sort_index":)" << order << "}}";
}

}  // namespace

void ChromeTracks::Begin(const TraceContext& trace) {
  trace_ = &trace;
  tracks_.clear();
  pids_ = {{0, Claim(trace.file.process.pid, taken_pids_)}};
}

const std::string& ChromeTracks::Place(const Track& track) {
  Ids& ids = tracks_[track];
  if (ids.text.empty()) {
    const uint64_t pid = PidOf(track.group);
    const bool is_real = track.kind == Track::Kind::kThread && track.lane == 0;
    const uint64_t tid = is_real ? Claim(track.id, taken_tids_) : next_spare_id_++;
    ids = {pid, tid, fmt::format(R"(,"pid":{},"tid":{})", pid, tid)};
  }
  return ids.text;
}

uint64_t ChromeTracks::PidOf(uint64_t group) {
  uint64_t& pid = pids_[group];
  if (pid == 0) pid = next_spare_id_++;
  return pid;
}

uint64_t ChromeTracks::Claim(uint32_t real_id, std::set<uint32_t>& taken) {
  const bool is_free = real_id != 0 && real_id <= kMaxLinuxId && taken.insert(real_id).second;
  return is_free ? real_id : next_spare_id_++;
}

void ChromeTracks::End(Output& output) {
  for (const auto& [group, pid] : pids_) {
    WriteNameAndOrder("process", pid, 0, GroupName(group), group_count_++, output);
  }
  uint64_t order = 0;
  for (const auto& [track, ids] : tracks_) {
    WriteNameAndOrder("thread", ids.pid, ids.tid, TrackName(track), order++, output);
  }
}

std::string ChromeTracks::GroupName(uint64_t group) const {
  const Process& process = trace_->file.process;
  const Name name = trace_->names.process;
  std::string owner =
      fmt::format("rank {} {} (pid {} on {})", process.rank,
                  name.Empty() ? process.program : name.View(), process.pid, process.host);
  if (group == 0) return owner;
  const uint32_t device = group - 1;
  return WithName(fmt::format("{} GPU {}", owner, device),
                  NameOf(device, trace_->names.device_aliases, trace_->names.devices));
}

std::string ChromeTracks::TrackName(const Track& track) const {
  const TrackNames& names = trace_->names;
  std::string name =
      track.kind == Track::Kind::kStream
          ? WithName(fmt::format("stream {}", track.id), NameOf(track.id, names.streams))
          : WithName(fmt::format("thread {}", track.id),
                     NameOf(track.id, names.thread_aliases, names.threads));
  if (track.kind == Track::Kind::kStartedRanges) name += " start/end ranges";
  if (track.kind == Track::Kind::kPolls) name += " MPI polls";
  if (track.kind == Track::Kind::kWaits) name += " waits";
  if (track.kind == Track::Kind::kSamples) name += " CPU samples";
  if (track.lane != 0) name += fmt::format(" lane {}", track.lane + 1);
  return name;
}

}  // namespace gpuprof
