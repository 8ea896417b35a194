// How the processes of a run tell each other of an incident, so that its folder gets the traces of
// all: a server's slow request is often explained by a worker. The latest is named in a file of the
// incidents' folder, which is replaced by renaming. Nobody waits, and a failure is ignored.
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

  void Post(const NamedIncident& posted);
  // Another process's, once. Its start is not known.
  std::optional<NamedIncident> TakeNews();

 private:
  const std::string path_;
  std::string seen_;
};

}  // namespace gpuprof
