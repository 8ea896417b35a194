// What MPI's functions do, as far as their transfers do not tell.
#pragma once

#include <cstring>
#include <string_view>

#include "viewer-export/base/name.h"

namespace gpuprof::mpi {

template <size_t... kSizes>
[[gnu::always_inline]] inline bool IsInFamily(Name call, const char (&... prefixes)[kSizes]) {
  const std::string_view name = call.View();
  // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): the size is checked first.
  return ((name.size() >= kSizes - 1 && std::memcmp(name.data(), prefixes, kSizes - 1) == 0) ||
          ...);
}

// It looks at a message, which a later call receives.
inline bool IsProbe(Name call) {
  return IsInFamily(call, "MPI_Probe", "MPI_Iprobe", "MPI_Mprobe", "MPI_Improbe");
}

// It waits for a message, and leaves that to any receive.
inline bool IsPlainProbe(Name call) { return IsInFamily(call, "MPI_Probe", "MPI_Iprobe"); }

inline bool CompletesRequests(Name call) {
  return IsInFamily(call, "MPI_Wait", "MPI_Test", "gloo:is_completed") ||
         call.View().ends_with(".wait");  // Gloo's.
}
inline bool StartsRequests(Name call) { return IsInFamily(call, "MPI_Start"); }

// It ends the epoch in which a window was exposed, whose messages it does not name until then.
inline bool EndsExposure(Name call) { return IsInFamily(call, "MPI_Win_wait", "MPI_Win_test"); }

inline bool IsBarrier(Name call) { return IsInFamily(call, "MPI_Barrier", "gloo:barrier"); }

// It may wait for its receiver, and receives nothing itself.
inline bool IsBlockingSend(Name call) {
  return IsInFamily(call, "MPI_Send", "MPI_Ssend") && !IsInFamily(call, "MPI_Sendrecv") &&
         call.View().find("_init") == std::string_view::npos;
}

inline bool IsWindowCall(Name call) { return IsInFamily(call, "MPI_Win_"); }
inline bool IsFileCall(Name call) { return IsInFamily(call, "MPI_File_"); }

inline bool EndsEarlierTransfers(Name call) {
  return CompletesRequests(call) || EndsExposure(call) ||
         IsInFamily(call, "MPI_Win_unlock", "MPI_Win_flush") ||
         (IsFileCall(call) && call.View().ends_with("_end"));
}

// It starts or stops MPI, and moves none of the program's data.
inline bool StartsOrStops(Name call) {
  return IsInFamily(call, "MPI_Init", "MPI_Finalize", "MPI_Session_");
}

inline bool ManagesCommunicators(Name call) {
  return IsInFamily(call, "MPI_Comm_", "MPI_Cart_", "MPI_Graph_", "MPI_Dist_graph_",
                    "MPI_Intercomm_", "MPI_Finalize");
}

}  // namespace gpuprof::mpi
