#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "viewer-export/model/clock_fit.h"
#include "viewer-export/input/gprof/frame_facts.h"
#include "viewer-export/input/gprof/frame_reader.h"

namespace gpuprof {

class JobGpus;
struct MatchedCalls;

inline constexpr std::string_view kTraceSuffix = ".gprof";

// One process's trace, known from its first and last frames and its spool. Holds no descriptor.
struct TraceFile {
  TraceBytes bytes;
  Process process;
  bool process_is_guessed = false;  // From the file's name, as damage took every description.

  std::optional<format::Ending> ending;  // Empty if no End could be read or recovered.
  bool running = false;
  uint64_t alive_at = 0;   // The last time that the process was known to record.
  uint64_t kept_from = 0;  // If a flight recorder has discarded what came before.

  uint32_t next_sequence = 0;
  std::optional<uint64_t> symbols_at;  // Where the frames that `pack` added begin.

  bool spool_was_read = false;
  std::string spool_problem;  // Why a spool that exists could not be used.
  uint64_t lost_bytes = 0;    // Known from the spool: damaged in it, or cut from the file.

  // Added to a time of this trace, modulo 2^64, it gives the time since the run began.
  uint64_t to_run_time = 0;
  // Null where only the wall clock relates its host to the run's reference host.
  std::shared_ptr<const ClockFit> clock;
  // Null unless a report needs it, and the run has other ranks.
  std::shared_ptr<const MatchedCalls> matched;
  // Null unless a report needs to know which processes use the same GPU.
  std::shared_ptr<const JobGpus> gpus;

  // Durations are on the host's own clock. To compare with another host's, a time since the run
  // began must also be corrected for drift, which keeps the order of times.
  int64_t OnCommonClock(int64_t time) const { return clock ? clock->Corrected(time) : time; }

  std::string SpoolPath() const;
  // "exit", "exec", "timer", "limit", "unclean" or "running".
  std::string_view Ended() const;
};

// Changes nothing on disk. Throws Error, naming the cause, if no frame can be read.
TraceFile OpenTrace(const std::string& path);
// The same for a trace in memory, which has no spool.
TraceFile OpenTraceInMemory(const std::string& name, std::string content);

// The process that the file's own frames describe, without a look at its spool or its end.
std::optional<Process> PeekProcess(const std::string& path);

}  // namespace gpuprof
