// Works out from the environment what this process image is to record, and leaves there what its
// children need in order to agree with it. Runs once, at start-up.
#pragma once

#include <string>
#include <vector>

#include "collector/process_info.h"
#include "collector/settings.h"
#include "collector/system.h"
#include "collector/writer_options.h"

namespace gpuprof {

// In SteadyNs.
struct Window {
  uint64_t origin = 0;  // When the rank's first process began.
  uint64_t start = 0;
  uint64_t end = kNever;
  uint64_t terminate_at = kNever;
};

struct Plan {
  Settings settings;
  Sources sources;  // Those that will record: none in a launcher, or in a rank that was left out.
  Window window;
  WriterOptions output;
  ProcessInfo process;  // Without what differs between a process and its forked child.
  std::vector<std::string> problems;
  bool problems_are_new = false;  // No ancestor in this rank has printed them.
};

// `library` is the absolute path of libgprof.so.
Plan MakePlan(const std::string& library);

}  // namespace gpuprof
