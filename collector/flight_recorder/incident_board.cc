#include "collector/flight_recorder/incident_board.h"

#include <fcntl.h>

#include <cstdio>

#include "collector/base/small_file.h"
#include "collector/base/system.h"
#include "collector/format/file.h"

namespace gpuprof {

IncidentBoard::IncidentBoard(const std::string& folder, const std::string& run)
    : path_(folder + "/.latest-" + std::to_string(std::hash<std::string>()(run))) {
  TakeNews();
}

// "DURATION/open/NAME" or "DURATION/ended/NAME", so that a name cannot lead out of the folder.
void IncidentBoard::Post(const NamedIncident& posted) {
  const std::string text = std::to_string(posted.incident.duration) +
                           (posted.incident.is_open ? "/open/" : "/ended/") + posted.name;
  const std::string temporary = path_ + "." + std::to_string(SteadyNs());
  format::File file(open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  if (!file) return;
  const bool is_written = format::WriteAt(file.Get(), text, 0);
  file = format::File();  // NFS shows other hosts what was written before a close.
  if (is_written && rename(temporary.c_str(), path_.c_str()) == 0) {
    seen_ = text;
  } else {
    unlink(temporary.c_str());
  }
}

std::optional<NamedIncident> IncidentBoard::TakeNews() {
  const std::string text = ReadSmallFile(path_.c_str());
  if (text.empty() || text == std::exchange(seen_, text)) return std::nullopt;
  const std::vector<std::string_view> parts = Split(text, '/');
  const auto duration = ParseUnsigned(parts[0]);
  if (!duration || parts.size() != 3 || parts[2].empty() || parts[2][0] == '.') return std::nullopt;
  return NamedIncident{{.duration = *duration, .is_open = parts[1] == "open"},
                       std::string(parts[2])};
}

}  // namespace gpuprof
