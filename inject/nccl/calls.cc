#include "inject/nccl/calls.h"

#include <algorithm>

#include "inject/cuda/stream_capture_count.h"
#include "inject/nccl/communicators.h"
#include "inject/nccl/graph_nodes.h"
#include "inject/session/definitions.h"
#include "inject/session/threads.h"

namespace gpuprof::nccl {
namespace {

using format::TransferType;

struct Function {
  std::string_view name;
  TransferType type;
};
constexpr Function kFunctions[] = {{"ncclAllReduce", TransferType::kSynchronising},
                                   {"ncclAllGather", TransferType::kSynchronising},
                                   {"ncclReduceScatter", TransferType::kSynchronising},
                                   {"ncclAlltoAll", TransferType::kSynchronising},
                                   {"ncclBroadcast", TransferType::kCollective},
                                   {"ncclReduce", TransferType::kCollective},
                                   {"ncclGather", TransferType::kCollective},
                                   {"ncclScatter", TransferType::kCollective},
                                   {"ncclSend", TransferType::kSend},
                                   {"ncclRecv", TransferType::kReceive}};

GPROF_THREAD_LOCAL uint32_t open_groups = 0, open_ranges = 0;

void Identify(Transfer& transfer, const Payload& payload) {
  const std::optional<uint64_t> id = payload[Payload::kCommunicator];
  static constinit std::atomic<bool> has_told{false};
  if (!id && !has_told.exchange(true)) {
    StoreRemark(
        {"NCCL is older than 2.25 and does not name its communicators, so its calls are not "
         "matched across ranks. Use a newer NCCL to see their waits"});
  }
  Communicator* communicator = id ? Communicator::Find(*id) : nullptr;
  if (!id || communicator == nullptr) return;
  transfer.communicator = *id;
  transfer.communicator_size = communicator->Size();
  if (HasSeveralDevices()) return;

  const auto peer = payload[transfer.IsMessage() ? Payload::kPeer : Payload::kRoot];
  if (peer && *peer < transfer.communicator_size) transfer.peer = *peer;
  if (transfer.IsMessage() && transfer.peer) {
    transfer.counter = communicator->Messages(*transfer.peer, transfer.type == TransferType::kSend);
  } else if (!transfer.IsMessage() && transfer.bytes != 0) {
    // Empty collectives get no number. In a stream capture they leave no node, so ranks could not
    // count them alike.
    transfer.counter = &communicator->Collectives();
  }
}

// Returns null for a call that makes no transfer. Since NCCL 2.31, each collective has a second
// form.
const Function* FunctionNamed(std::string_view name) {
  constexpr std::string_view kSecondForm = "Config";
  if (name.ends_with(kSecondForm)) name.remove_suffix(kSecondForm.size());
  const Function* found = std::ranges::find(kFunctions, name, &Function::name);
  return found != std::end(kFunctions) ? found : nullptr;
}

void StartTransfer(const Function& function, std::string_view name, const Payload& payload) {
  const std::optional<uint64_t> bytes = payload[Payload::kBytes];
  if (!bytes) {
    StoreNotice(
        {"some NCCL calls are left out of `mpi` and `ranks`: this NCCL does not describe them in "
         "NVTX payloads that gpuprof can read. Those of NCCL 2.21 to 2.32 are known"});
    return;
  }
  Transfer transfer{function.name, function.type, *bytes};
  Identify(transfer, payload);
  if (cuda::AnyStreamCaptureIsOpen() && transfer.NeedsKernel()) AwaitNode(transfer);
  PendingEvent event(Kind::kTransferStart);
  transfer.Describe(event);
  event.SetName(name);
  if (open_groups != 0) event.Set(Field::kCount, open_groups);
  if (transfer.counter != nullptr) event.Set(Field::kSeq, ++*transfer.counter);
  if (!Recording()) return;
  if (may_discard) DefineIfCollective(event, function.type);
  Record(event);
}

std::span<const nvtxPayloadData_t> PayloadsOf(const nvtxEventAttributes_t& attributes) {
  const auto* payloads = reinterpret_cast<const nvtxPayloadData_t*>(attributes.payload.ullValue);
  const bool has_any = attributes.payloadType == NVTX_PAYLOAD_TYPE_EXT && payloads != nullptr &&
                       attributes.reserved0 > 0;
  return {payloads, has_any ? static_cast<size_t>(attributes.reserved0) : 0};
}

}  // namespace

void OnPush(std::string_view name, const nvtxEventAttributes_t& attributes) {
  ++open_ranges;

  if (name == "ncclGroupStart") ++open_groups;
  if ((name == "ncclGroupEnd" || name == "ncclGroupSimulateEnd") && open_groups != 0) {
    --open_groups;
  }
  if (const Function* function = FunctionNamed(name)) {
    StartTransfer(*function, name, Payload(PayloadsOf(attributes)));
  }
  if (open_groups == 0) BeginLaunch();
}

void OnPop() {
  if (open_ranges != 0) --open_ranges;
  if (open_ranges == 0) EndLaunch();
}

void OnDescription(const Payload& payload) {
  if (payload[Payload::kDeviceCount] > 1) NoteSeveralDevices();
  if (const auto device = payload[Payload::kDevice]) NoteDevice(*device);
  // ncclCommSplit gives the size and rank of the parent, beside the id of the child.
  if (payload[Payload::kParent]) return;
  const auto size = payload[Payload::kRankCount], rank = payload[Payload::kRank];
  if (size && rank)
    Communicator::Describe(payload[Payload::kCommunicator].value_or(0), *size, *rank);
}

}  // namespace gpuprof::nccl
