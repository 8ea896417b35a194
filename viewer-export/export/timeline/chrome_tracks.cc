#include "viewer-export/export/timeline/chrome_tracks.h"

#include <fmt/core.h>

#include "viewer-export/export/escape.h"

namespace gpuprof {
namespace {

// Whether a real id can be kept. It is then taken.
bool Claim(uint32_t real_id, std::set<uint32_t>& taken) {
  constexpr uint32_t kMaxLinuxId = 1 << 22;
  return real_id != 0 && real_id <= kMaxLinuxId && taken.insert(real_id).second;
}

// `more` is further arguments of the name, each after a comma.
void WriteNameAndOrder(std::string_view level, uint64_t pid, uint64_t tid, const std::string& name,
                       uint64_t order, Output& output, std::string_view more = {}) {
  const std::string start = fmt::format(
      ",\n{{\"ph\":\"M\",\"ts\":0,\"pid\":{},\"tid\":{},\"name\":\"{}", pid, tid, level);
  output << start << R"(_name","args":{"name":)" << JsonString(name) << more << "}}";
  output << start << R"(_sort_index","args":{"sort_index":)" << order << "}}";
}

}  // namespace

void ChromeTracks::Begin(const TraceContext& context, TrackOrder& order) {
  context_ = &context;
  order_ = &order;
  tracks_.clear();
  const uint32_t pid = Raw(context.trace.process.pid);
  pids_ = {{0, Claim(pid, taken_pids_) ? pid : next_spare_pid_++}};
}

const std::string& ChromeTracks::Place(const Track& track) {
  Ids& ids = tracks_[track];
  if (ids.text.empty()) {
    const uint64_t pid = PidOf(track.group);
    const bool is_real = track.kind == Track::Kind::kThread && track.lane == 0;
    const uint64_t tid = is_real && Claim(track.id, taken_tids_)
                             ? track.id
                             : first_spare_tid_ + order_->NumberOf(track);
    ids = {pid, tid, fmt::format(R"(,"pid":{},"tid":{})", pid, tid)};
  }
  return ids.text;
}

uint64_t ChromeTracks::PidOf(uint64_t group) {
  uint64_t& pid = pids_[group];
  if (pid == 0) pid = next_spare_pid_++;
  return pid;
}

void ChromeTracks::End(Output& output) {
  // With it, a process counts once when this file is read beside its trace.
  const std::string token = fmt::format(R"(,"token":"{:#x}")", context_->trace.process.token);
  for (const auto& [group, pid] : pids_) {
    WriteNameAndOrder("process", pid, 0, GroupName(*context_, group), group_count_++, output,
                      group == 0 ? token : "");
  }
  uint64_t order = 0;
  for (const auto& [track, ids] : tracks_) {
    WriteNameAndOrder("thread", ids.pid, ids.tid, TrackName(*context_, track), order++, output);
  }
  first_spare_tid_ += order_->End();
}

}  // namespace gpuprof
