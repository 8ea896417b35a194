#pragma once

#include <cstdint>
#include <string_view>
#include <unordered_map>

#include "viewer-export/model/joined_events.h"

namespace gpuprof {

// "HtoD", "DtoH", "DtoD", "HtoH", "PtoP", "memset" or "unknown".
std::string_view CopyKind(const Operation& operation);

// A copy or memset, also where a graph has turned it into a kernel of the driver's.
bool IsCopyOrMemset(const Operation& operation);

// A kernel of NCCL's, which moves data between ranks and waits for them.
bool IsCommunication(const Operation& operation);
bool IsNcclKernel(std::string_view name);  // Mangled or not.

// Names the operations of one trace, working out each name once.
class OperationNames {
 public:
  // A kernel's demangled name, or one such as "Memcpy HtoD (Pinned -> Device)".
  Name Of(const Operation& operation);

 private:
  std::unordered_map<uint64_t, Name> names_;
};

}  // namespace gpuprof
