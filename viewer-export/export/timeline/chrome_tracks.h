#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>

#include "viewer-export/base/output.h"
#include "viewer-export/export/timeline/tracks.h"

namespace gpuprof {

// Numbers and names the tracks of one Chrome JSON file, which knows only processes and threads.
// Real ids are kept where they are unique. GPUs and extra lanes get ids above any that Linux gives,
// which rise in display order because Perfetto sorts threads by id.
class ChromeTracks {
 public:
  // The text `,"pid":P,"tid":T` for a track of the current trace.
  const std::string& Place(const Track& track);
  uint64_t PidOf(uint64_t group);

  void Begin(const TraceContext& context, TrackOrder& order);
  // Writes the names and order of the current trace's tracks.
  void End(Output& output);

 private:
  struct Ids {
    uint64_t pid, tid;
    std::string text;
  };

  // Perfetto takes a thread whose tid is a pid for that process's main thread.
  uint64_t next_spare_pid_ = 5'000'000, first_spare_tid_ = 10'000'000;
  uint64_t group_count_ = 0;
  std::set<uint32_t> taken_pids_, taken_tids_;

  const TraceContext* context_ = nullptr;
  TrackOrder* order_ = nullptr;
  std::map<uint64_t, uint64_t> pids_;  // By group.
  std::map<Track, Ids> tracks_;
};

}  // namespace gpuprof
