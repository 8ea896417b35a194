// The small programs that `gpuprof doctor` runs, each in a process of its own, since a broken
// driver or library may crash or hang. They are part of gpuprof, so that there is nothing more to
// install.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace gpuprof {

// gpuprof is a probe under this name. The library records nothing of one that is called gpuprof.
inline constexpr std::string_view kProbeName = "gpuprof-probe";

// Prints a line of "key value" for each thing that it learns, as soon as it does.
//
//   cpu           Computes for a while: library.
//   cuda          Sets some device memory: driver, devices, device, error, worked.
//   mpi LIBRARY   Loads it, without starting MPI: path, version, supported, error.
//   nccl LIBRARY  Loads it: path, version, error.
//   call NUMBER   Makes that system call, with an argument that it must reject: allowed.
int RunProbe(std::span<const std::string> words);

}  // namespace gpuprof
