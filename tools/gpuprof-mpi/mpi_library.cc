#include "tools/gpuprof-mpi/mpi_library.h"

#include <dlfcn.h>
#include <fmt/core.h>

#include <chrono>
#include <cstdlib>
#include <string>
#include <thread>
#include <vector>

#include "inject/detect/mpi_abi.h"
#include "viewer-export/base/error.h"

namespace gpuprof {
namespace {

constexpr const char* kVariable = "GPUPROF_MPI_LIBRARY";

std::string Remedy() {
  return fmt::format("Load your MPI's module, or set {} to the path of its libmpi.so", kVariable);
}

// Open MPI's launcher speaks PMIx, and MPICH's speaks PMI.
std::vector<const char*> Candidates() {
  if (const char* chosen = std::getenv(kVariable); chosen != nullptr && *chosen != 0) {
    return {chosen};
  }
  std::vector<const char*> names{"libmpi.so.12", "libmpich.so.12", "libmpi_cray.so.12"};
  names.insert(std::getenv("PMI_RANK") != nullptr ? names.end() : names.begin(), "libmpi.so.40");
  return names;
}

// As the innermost launcher tells it, or 0.
long ProcessesLaunched() {
  for (const char* name : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"}) {
    if (const char* size = std::getenv(name)) return std::strtol(size, nullptr, 10);
  }
  return 0;
}

}  // namespace

// MPI's default handler ends the job on an error, so there is no result to check.
template <typename... Arguments>
void MpiLibrary::Call(const char* name, Arguments... arguments) {
  void* function = dlsym(library_, name);
  if (function == nullptr) throw Error(fmt::format("this MPI has no {}. {}", name, Remedy()));
  reinterpret_cast<int (*)(Arguments...)>(function)(arguments...);
}

void MpiLibrary::Load() {
  std::string failures;
  for (const char* name : Candidates()) {
    // Open MPI's plugins need its symbols.
    library_ = dlopen(name, RTLD_NOW | RTLD_GLOBAL);
    if (library_ == nullptr) {
      failures += fmt::format("{}. ", dlerror());
      continue;
    }
    const auto find = [&](const char* symbol) { return dlsym(library_, symbol); };
    const auto handle = [&](const char* symbol) { return reinterpret_cast<Handle>(find(symbol)); };
    switch (MpiAbiOf(name, find)) {
      case MpiAbi::kOpenMpi:
        world_ = handle("ompi_mpi_comm_world");
        byte_ = handle("ompi_mpi_byte");
        int_ = handle("ompi_mpi_int");
        int64_ = handle("ompi_mpi_int64_t");
        minimum_ = handle("ompi_mpi_op_min");
        return;
      case MpiAbi::kMpich:
        world_ = 0x44000000;
        byte_ = 0x4c00010d;
        int_ = 0x4c000405;
        int64_ = 0x4c00083a;
        minimum_ = 0x58000002;
        no_status_ = 1;
        is_mpich_ = true;
        return;
      case MpiAbi::kUnknown:
        throw Error(fmt::format("{} has neither Open MPI's binary interface nor MPICH's. {}", name,
                                Remedy()));
    }
  }
  throw Error(fmt::format("cannot load an MPI: {}{}", failures, Remedy()));
}

MpiLibrary::MpiLibrary() {
  constexpr int kThreadFunneled = 1;
  Load();
  int thread_support = 0;
  Call<int*, char***>("MPI_Init_thread", nullptr, nullptr, kThreadFunneled, &thread_support);
  Call("MPI_Comm_size", world_, &size_);
  Call("MPI_Comm_rank", world_, &rank_);
  // Each process would otherwise do all the work alone, and write the same files.
  if (size_ == 1 && ProcessesLaunched() > 1) {
    Finalize();
    throw Error(fmt::format(
        "the launcher started {} processes, but MPI sees each alone. {}; with srun, try "
        "--mpi=pmi2 or --mpi=pmix",
        ProcessesLaunched(), Remedy()));
  }
}

void MpiLibrary::Finalize() {
  // A launcher ends the job at the first process that exits with an error.
  Call("MPI_Barrier", world_);
  // MPICH 4.0 over UCX's TCP hangs if one process finalises while another is still in a call.
  if (is_mpich_ && size_ > 1) std::this_thread::sleep_for(std::chrono::milliseconds(100));
  Call("MPI_Finalize");
}

MpiLibrary::Handle MpiLibrary::Minimum(std::span<const int64_t> own, int64_t* least) {
  Handle request = 0;
  Call("MPI_Iallreduce", own.data(), least, static_cast<int>(own.size()), int64_, minimum_, world_,
       &request);
  return request;
}

MpiLibrary::Handle MpiLibrary::AllToAll(const int* sent, int* received) {
  Handle request = 0;
  Call("MPI_Ialltoall", sent, 1, int_, received, 1, int_, world_, &request);
  return request;
}

MpiLibrary::Handle MpiLibrary::Send(std::span<const char> bytes, int to) {
  Handle request = 0;
  Call("MPI_Isend", bytes.data(), static_cast<int>(bytes.size()), byte_, to, 0, world_, &request);
  return request;
}

MpiLibrary::Handle MpiLibrary::Receive(std::span<char> bytes, int from) {
  Handle request = 0;
  Call("MPI_Irecv", bytes.data(), static_cast<int>(bytes.size()), byte_, from, 0, world_, &request);
  return request;
}

bool MpiLibrary::IsDone(Handle& request) {
  int is_done = 0;
  Call("MPI_Test", &request, &is_done, no_status_);
  return is_done != 0;
}

}  // namespace gpuprof
