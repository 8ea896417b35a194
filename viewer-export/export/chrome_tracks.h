#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>

#include "viewer-export/export/output.h"
#include "viewer-export/export/timeline.h"

namespace gpuprof {

// Numbers and names the tracks of one Chrome JSON file, which knows only processes and threads.
// Real ids are kept where they are unique. GPUs and extra lanes get ids above any that Linux gives.
class ChromeTracks {
 public:
  // The text `,"pid":P,"tid":T` for a track of the current trace.
  const std::string& Place(const Track& track);
  uint64_t PidOf(uint64_t group);

  void Begin(const TraceContext& trace);
  // Writes the names and order of the current trace's tracks.
  void End(Output& output);

 private:
  struct Ids {
    uint64_t pid, tid;
    std::string text;
  };

  uint64_t Claim(uint32_t real_id, std::set<uint32_t>& taken);
  std::string GroupName(uint64_t group) const;
  std::string TrackName(const Track& track) const;

  uint64_t next_spare_id_ = 5'000'000;
  uint64_t group_count_ = 0;
  std::set<uint32_t> taken_pids_, taken_tids_;

  const TraceContext* trace_ = nullptr;
  std::map<uint64_t, uint64_t> pids_;  // By group.
  std::map<Track, Ids> tracks_;
};

}  // namespace gpuprof
