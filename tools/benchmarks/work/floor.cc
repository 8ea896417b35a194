// The least that a profiler can do for an NVTX range or an MPI call, and survive a kill: read the
// cycle counter and store it in a shared mapping, twice. Nothing ever reads it.
#include <mpi.h>
#include <nvtx3/nvToolsExt.h>
#include <sys/mman.h>

#include "collector/arch/arch.h"

namespace {

constexpr size_t kWords = 1 << 17;
[[gnu::tls_model("initial-exec")]] thread_local uint64_t* ring = nullptr;
[[gnu::tls_model("initial-exec")]] thread_local size_t head = 0;

int Stamp() {
  if (ring == nullptr) [[unlikely]] {
    ring = static_cast<uint64_t*>(
        mmap(nullptr, 8 * kWords, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
  }
  ring[head++ % kWords] = gpuprof::arch::ReadCounter();
  return 0;
}

}  // namespace

extern "C" int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get_table) {
  const auto* callbacks =
      static_cast<const NvtxExportTableCallbacks*>(get_table(NVTX_ETID_CALLBACKS));
  NvtxFunctionTable table = nullptr;
  unsigned size = 0;
  callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE, &table, &size);
  *table[NVTX_CBID_CORE_RangePushA] =
      reinterpret_cast<NvtxFunctionPointer>(+[](const char*) { return Stamp(); });
  *table[NVTX_CBID_CORE_RangePop] = reinterpret_cast<NvtxFunctionPointer>(Stamp);
  return 1;
}

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): MPIs differ in them.
int MPI_Allreduce(const void* part, void* sum, int count, MPI_Datatype type, MPI_Op operation,
                  MPI_Comm communicator) {
  Stamp();
  const int result = PMPI_Allreduce(part, sum, count, type, operation, communicator);
  Stamp();
  return result;
}
