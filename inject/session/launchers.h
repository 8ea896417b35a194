// What launchers tell a process about its place in a job, and how to tell a launcher from a rank.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace gpuprof {

struct Placement {
  uint32_t rank = 0;
  uint32_t world_size = 0;  // 0 when unknown.
  std::string run;          // Empty when the launcher gives its ranks no common id.
  bool is_spawned = false;  // By MPI_Comm_spawn, so that `rank` is not the job's.
};

// Reads the placement from the environment. The innermost launcher wins.
Placement DetectPlacement();

// Whether this command line is that of gpuprof, of a launcher or of a launcher's daemon.
bool IsLauncher(const std::vector<std::string>& command);

}  // namespace gpuprof
