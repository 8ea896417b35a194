// How the processes of a run tell each other of an incident, so that its folder gets the traces of
// all: a server's slow request is often explained by a worker. The latest is named in a file of the
// incidents' folder, which is replaced by renaming. Nobody waits, and a failure is ignored.
//
// Ranks in lockstep are all slow together, and post at the same moment. So a post is taken, also by
// its own process, only once it has stood for a while: the last one then counts for all.
//
// For the writer thread alone. Throws std::bad_alloc.
#pragma once

#include <optional>
#include <string>

#include "collector/flight_recorder/slow_ranges.h"

namespace gpuprof {

struct NamedIncident {
  Incident incident;
  std::string name;  // Of its folder.
};

class IncidentBoard {
 public:
  // What has been posted before this is no news.
  IncidentBoard(const std::string& folder, const std::string& run);

  // Reads the file, and returns whether a post waits to be taken.
  bool Poll(uint64_t now);
  void Post(const NamedIncident& posted, uint64_t now);
  // A post that has stood since `posted_by`, once. Another process's has no start.
  std::optional<NamedIncident> Take(uint64_t posted_by);

 private:
  const std::string path_;
  std::string text_;  // Of the file, as last read or written.
  std::optional<NamedIncident> waiting_;
  uint64_t waits_since_ = 0;
};

}  // namespace gpuprof
