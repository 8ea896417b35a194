// What is known of one process's recording without reading its events.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "collector/format/schema.h"
#include "viewer-export/base/name.h"
#include "viewer-export/model/groups.h"
#include "viewer-export/model/process.h"
#include "viewer-export/model/trace_clock.h"

namespace gpuprof {

class EventSource;

// What an input tells on opening.
struct TraceInfo {
  std::string path;
  uint64_t bytes = 0;  // A measure of the work of reading it.
  Process process;
  bool process_is_guessed = false;  // From the file's name, as damage took every description.

  std::optional<format::Ending> ending;  // Empty if it is not known.
  bool running = false;
  HostTime alive_at{};                // The last time that the process was known to record.
  std::optional<HostTime> kept_from;  // If a flight recorder has discarded what came before.

  HostTime LastSeen() const { return std::max(alive_at, process.started_at); }
  // It was killed, crashed, is still running, or its end is lost.
  bool IsUnfinished() const;
  // "exit", "exec", "timer", "limit", "snapshot", "unclean" or "running".
  std::string_view Ended() const;
};

// What takes a look through the whole trace to find out. The job asks once, before the first pass.
struct Survey {
  struct Questions {
    // If it finds transfers, `gpus` is left to the pass that reads those.
    bool gpu_work = false, transfers = false, captures = false, gpus = false;

    bool Any() const { return gpu_work || transfers || captures || gpus; }
  };
  struct CaptureEdge {
    uint64_t number;
    HostTime time;
    bool begins;
  };
  struct Gpu {
    Name id;         // As GpuId gives it.
    bool is_worked;  // The process ran something on it.
  };
  using Gpus = std::map<DeviceId, Gpu>;  // Those with a UUID.

  // These two are true if they were not asked.
  bool may_have_gpu_work = true, may_have_transfers = true;
  std::optional<std::vector<CaptureEdge>> capture_edges;  // As they were written.
  Gpus gpus;
};

struct Trace : TraceInfo {
  std::shared_ptr<const EventSource> source;
  TraceClock clock;  // Set when the trace joins a run.
  Groups groups;     // Likewise.
  Survey survey;
  // For each of its unnumbered transfers, the number that the job inferred. Null until it has.
  std::shared_ptr<const std::vector<uint64_t>> inferred_numbers;

  RunTime KeptFrom() const { return kept_from ? clock.ToRun(*kept_from) : RunTime::kEarliest; }
};

// Of one run, by rank and then by start.
using Traces = std::span<const Trace>;

uint64_t BytesOf(Traces traces);

}  // namespace gpuprof
