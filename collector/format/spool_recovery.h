// Reads what a process recorded but has not written to its trace, because it died or is running.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "collector/format/schema.h"

namespace gpuprof::format {

// A spool that sits beside its trace has the trace's name plus this.
inline constexpr std::string_view kSpoolSuffix = ".spool";
// One in a folder shared with other programs also starts with this.
inline constexpr std::string_view kSharedSpoolPrefix = "gprof-";

// The files that are to replace a flight recording in turn, numbered below kMostSuccessors.
inline constexpr unsigned kMostSuccessors = 2;
inline std::string SuccessorPath(const std::string& trace_path, unsigned number) {
  return trace_path + ".next" + std::to_string(number);
}

struct SpoolTail {
  enum class Status {
    kMissing,   // No such file.
    kUnusable,  // Unreadable, foreign, another trace's, or older than the trace: see `problem`.
    kBusy,      // Its process writes too fast for a snapshot. The trace is up to date by itself.
    kRecovered,
  };
  Status status = Status::kMissing;
  std::string problem;

  // The process still runs. Valid for kBusy and kRecovered.
  bool live = false;

  // For kRecovered, the whole trace is its file's first `trace_bytes`, followed by `frames`. Any
  // more of the file would double events. The frames include an End unless recording goes on.
  uint64_t trace_bytes = 0;
  std::string frames;
  uint64_t damaged_bytes = 0;  // The bytes of ring records that made no sense.
};

// Changes nothing. `token` is Process.token; with 0, when that is unknown, any spool matches.
// Read the trace after this call, not before: it may have grown to `trace_bytes` meanwhile.
SpoolTail ReadSpoolTail(const std::string& spool_path, const std::string& trace_path,
                        uint64_t token);

// The core of the above, for a spool of any content that is in memory and 8-byte aligned.
// `death` is the ending of a process that is gone without having written one.
SpoolTail RecoverSpool(std::string_view spool, uint64_t token, bool live,
                       Ending death = Ending::kUnclean);

// Appends a dead process's tail to its trace and removes the spool. Safe to interrupt and to race.
// Returns false, changing nothing that a reader would see, if the process is alive or the spool
// cannot be folded. errno is then that of a write that failed, or else 0.
bool FoldSpool(const std::string& spool_path, const std::string& trace_path, uint64_t token,
               Ending death = Ending::kUnclean);

}  // namespace gpuprof::format
