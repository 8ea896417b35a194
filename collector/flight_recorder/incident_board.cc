#include "collector/flight_recorder/incident_board.h"

#include <fcntl.h>

#include <cstdio>

#include "collector/base/small_file.h"
#include "collector/base/system.h"
#include "collector/format/file.h"

namespace gpuprof {

IncidentBoard::IncidentBoard(const std::string& folder, const std::string& run)
    : path_(folder + "/.latest-" + std::to_string(std::hash<std::string>()(run))),
      text_(ReadSmallFile(path_.c_str())) {}

// "DURATION/open/NAME" or "DURATION/ended/NAME", so that a name cannot lead out of the folder.
void IncidentBoard::Post(const NamedIncident& posted, uint64_t now) {
  waiting_ = posted;
  waits_since_ = now;
  const std::string text = std::to_string(posted.incident.duration) +
                           (posted.incident.is_open ? "/open/" : "/ended/") + posted.name;
  const std::string temporary = path_ + "." + std::to_string(SteadyNs());
  format::File file(open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  if (!file) return;
  const bool is_written = format::WriteAt(file.Get(), text, 0);
  file = format::File();  // NFS shows other hosts what was written before a close.
  if (is_written && rename(temporary.c_str(), path_.c_str()) == 0) {
    text_ = text;
  } else {
    unlink(temporary.c_str());
  }
}

bool IncidentBoard::Poll(uint64_t now) {
  const std::string text = ReadSmallFile(path_.c_str());
  if (text.empty() || text == std::exchange(text_, text)) return waiting_.has_value();
  const std::vector<std::string_view> parts = Split(text, '/');
  const auto duration = ParseUnsigned(parts[0]);
  if (duration && parts.size() == 3 && !parts[2].empty() && parts[2][0] != '.') {
    waiting_ = {{.duration = *duration, .is_open = parts[1] == "open"}, std::string(parts[2])};
    waits_since_ = now;
  }
  return waiting_.has_value();
}

std::optional<NamedIncident> IncidentBoard::Take(uint64_t posted_by) {
  return waits_since_ <= posted_by ? std::exchange(waiting_, std::nullopt) : std::nullopt;
}

}  // namespace gpuprof
