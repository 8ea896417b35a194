#pragma once

#include <optional>
#include <string>

#include "viewer-export/input/gprof/frame_reader.h"
#include "viewer-export/model/trace.h"

namespace gpuprof {

// One .gprof file, known from its first and last frames and its spool. Holds no descriptor.
struct TraceFile {
  TraceInfo info;
  TraceBytes bytes;

  uint32_t next_sequence = 0;
  std::optional<uint64_t> symbols_at;  // Where the frames that `pack` added begin.

  bool spool_was_read = false;
  std::string spool_problem;  // Why a spool that exists could not be used.
  uint64_t lost_bytes = 0;    // Known from the spool: damaged in it, or cut from the file.

  std::string SpoolPath() const;
};

// Changes nothing on disk. Empty for a file of another format. Throws Error, naming the cause, if
// no frame can be read.
std::optional<TraceFile> OpenTraceFile(const std::string& path);
// The same for a trace in memory, which has no spool.
std::optional<TraceFile> OpenTraceFile(const std::string& name, std::string content);
std::optional<TraceFile> OpenTraceFile(const std::string& name, ScratchBytes content);

}  // namespace gpuprof
