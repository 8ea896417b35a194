#include "viewer-export/export/timeline/tracks.h"

#include <fmt/core.h>

#include "viewer-export/model/gpu_id.h"

namespace gpuprof {
namespace {

// The program's own name for a thing outranks the system's.
template <typename Id>
std::string_view NameOf(Id id, const std::map<Id, Name>& aliases,
                        const std::map<Id, Name>& names = {}) {
  for (const auto* table : {&aliases, &names}) {
    if (const auto found = table->find(id); found != table->end()) return found->second.View();
  }
  return {};
}

std::string WithName(const std::string& thing, std::string_view name) {
  return name.empty() ? thing : fmt::format("{} ({})", thing, name);
}

// The number is the process's own, so the UUID says which GPU that is.
std::string GpuName(const TrackNames& names, DeviceId device) {
  std::string name(NameOf(device, names.device_aliases, names.devices));
  const auto described = names.device_labels.find(device);
  if (described != names.device_labels.end() && !described->second->uuid.Empty()) {
    name += (name.empty() ? "" : ", ") + WithShortUuid(UuidWithInstance(*described->second));
  }
  return WithName(fmt::format("GPU {}", device), name);
}

}  // namespace

std::string GroupName(const TraceContext& context, uint64_t group) {
  const Process& process = context.trace.process;
  const Name name = context.names.process;
  const std::string owner = fmt::format(
      "{} (pid {} on {})", name.Empty() ? process.program : name.View(), process.pid, process.host);
  if (group == 0) return fmt::format("rank {} {}", process.rank, owner);
  // The GPU comes first, because Perfetto cuts the middle out of a long name.
  return fmt::format("rank {} {} of {}", process.rank,
                     GpuName(context.names, static_cast<DeviceId>(group - 1)), owner);
}

std::string TrackName(const TraceContext& context, const Track& track) {
  const TrackNames& names = context.names;
  std::string name =
      track.group != 0
          ? WithName(fmt::format("stream {}", track.id), NameOf(StreamId{track.id}, names.streams))
          : WithName(fmt::format("thread {}", track.id),
                     NameOf(Tid{track.id}, names.thread_aliases, names.threads));
  if (track.kind == Track::Kind::kStartedRanges) name += " start/end ranges";
  if (track.kind == Track::Kind::kPolls) name += " MPI polls";
  if (track.kind == Track::Kind::kQueries) name += " CUDA polls";
  if (track.kind == Track::Kind::kWaits) name += " waits";
  if (track.kind == Track::Kind::kSamples) name += " CPU samples";
  if (track.kind == Track::Kind::kStreamRanges) name += " ranges";
  if (track.lane != 0) name += fmt::format(" lane {}", track.lane + 1);
  return name;
}

uint64_t TrackOrder::NumberOf(const Track& track) {
  constexpr uint64_t kLanes = 16, kKinds = static_cast<uint64_t>(Track::Kind::kStream) + 1;
  if (end_ == 0) {
    for (auto& [owner, first] : first_numbers_) first = std::exchange(end_, end_ + kKinds * kLanes);
  }
  if (track.lane >= kLanes) return end_++;
  return first_numbers_.at({track.group, track.id}) + static_cast<uint64_t>(track.kind) * kLanes +
         track.lane;
}

}  // namespace gpuprof
