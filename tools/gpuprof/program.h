// What the main functions of gpuprof and gpuprof-mpi share.
#pragma once

#include <malloc.h>

#include <new>
#include <string>

#include "tools/gpuprof/commands.h"
#include "tools/gpuprof/doctor/probes.h"

namespace gpuprof {

struct Outcome {
  int status;
  std::string error;  // For the user, if not empty.
};

inline Outcome RunProgram(int argc, char** argv, Team& team) try {
  // Each arena reserves 64 MB of addresses, which batch systems count against their memory limit.
  mallopt(M_ARENA_MAX, 4);
  // Each trace needs much the same buffers, whose pages would otherwise be faulted in anew.
  mallopt(M_MMAP_THRESHOLD, 16 << 20);
  mallopt(M_TRIM_THRESHOLD, 128 << 20);
  mallopt(M_TOP_PAD, 16 << 20);
  if (argc > 0 && argv[0] == kProbeName) {
    return {RunProbe(std::vector<std::string>(argv + 1, argv + argc))};
  }
  return {RunCommandLine({argv + 1, argv + argc}, team)};
} catch (const UsageError& error) {
  return {2, error.what()};
} catch (const std::bad_alloc&) {
  return {1, "out of memory; read less at a time with --rank, --report, --from and --to"};
} catch (const std::exception& error) {
  return {1, error.what()};
}

}  // namespace gpuprof
