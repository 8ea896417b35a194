#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "collector/format/membership.h"
#include "viewer-export/model/ids.h"
#include "viewer-export/model/time.h"

namespace gpuprof {

// A recorded process. The Process message of trace.proto explains the members.
struct Process {
  std::string run;
  bool run_is_shared = false;
  std::string lineage;
  Rank rank{};
  uint32_t world_size = 0;
  std::string host;
  std::string boot_id;
  Pid pid{};
  Pid parent_pid{};
  std::string program;  // The command's first word, without its folder.
  std::string command;  // Its words joined by spaces.
  HostTime started_at{};
  HostTime window_start{};
  int64_t wall_offset = 0;
  uint64_t token = 0;
  std::string spool_path;
  std::string recorder;
  bool has_captures = false;
  uint64_t keep_last = 0;
  std::vector<format::Membership> memberships;
  std::vector<Pid> ancestors;

  format::Importer importer{};
  std::string source_file;
  format::RankSource rank_source{};
  uint64_t first_progress = 0, last_progress = 0;

  // The membership that the process has its rank from, or null if that is the launcher's.
  const format::Membership* World() const {
    const format::Membership* world = nullptr;
    for (const format::Membership& one : memberships) world = one.gives_rank ? &one : world;
    return world;
  }
  bool IsImported() const { return importer != format::Importer::kNone; }
  bool IsFromOurExport() const {
    return importer == format::Importer::kChromeExport ||
           importer == format::Importer::kSqliteExport;
  }
  uint64_t OnWallClock(HostTime time) const { return Raw(time) + wall_offset; }
};

}  // namespace gpuprof
