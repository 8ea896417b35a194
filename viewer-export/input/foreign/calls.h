// What a call does, as far as its name in another tool's file tells.
#pragma once

#include <optional>
#include <string_view>

#include "viewer-export/input/foreign/recording.h"

namespace gpuprof::foreign {

// For the transfers of a file that does not say which communicator they use.
inline constexpr CommunicatorId kUnnamedCommunicator{2}, kGlooCommunicator{3};

// Of CUDA or HIP, with any suffixes.
Label GpuCallLabel(std::string_view name, bool is_driver);

struct NcclFunction {
  std::string_view name;
  format::TransferType type;
};
// From the name of a kernel, of PyTorch's range or collective, or of NCCL's own range. Null if it
// names no transfer.
const NcclFunction* NcclFunctionIn(std::string_view text);

// The label of a transfer that this MPI call makes, without its communicator. A call that is not a
// collective gets kNone, and the caller knows which way its message goes.
Label MpiTransferLabel(std::string_view call);

// Takes PyTorch's ", seq = N" and ", op_id = N" off a range's name, and gives them to its item.
std::string_view TakeTorchSuffixes(std::string_view name, Item& range);

}  // namespace gpuprof::foreign
