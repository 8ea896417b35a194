// What this process image is to record, and where.
#pragma once

#include <string>
#include <vector>

#include "collector/base/system.h"
#include "collector/settings.h"
#include "collector/writer/process_info.h"
#include "collector/writer/writer_options.h"

namespace gpuprof {

// The time in which GPROF_DELAY and GPROF_DURATION allow recording, in SteadyNs.
struct RecordingWindow {
  uint64_t origin = 0;  // When the rank's first process began.
  uint64_t start = 0;
  uint64_t end = kNever;
  // When GPROF_ON_STOP=exit sends its SIGTERM.
  uint64_t terminate_at = kNever;
};

struct Plan {
  Settings settings;
  // The sources that will record: none in a launcher, or in a rank that was left out.
  Sources sources;
  // It records until it learns its rank, although GPROF_RANKS lacks the one that it began with.
  bool is_on_trial = false;
  // It is a worker of Python's multiprocessing, so a launcher's variables are about its parent.
  bool is_worker = false;
  RecordingWindow window;
  WriterOptions output;
  ProcessInfo process;  // Without what differs between a process and its forked child.
  // Bad settings, and what was asked for and cannot be recorded.
  std::vector<std::string> problems, omissions;
  bool problems_are_new = false;  // No ancestor in this rank has printed them.
};

}  // namespace gpuprof
