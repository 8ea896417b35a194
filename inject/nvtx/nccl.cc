#include "inject/nvtx/nccl.h"

#include <algorithm>

#include "inject/process/session.h"
#include "inject/process/threads.h"

namespace gpuprof::nvtx {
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

constexpr uint64_t kScramble = 0x9E3779B97F4A7C15;

// Entries are made on first use and never removed.
template <typename Value, size_t kSize>
class FixedMap {
 public:
  // Null if there is no room, and for the key 0.
  Value* At(uint64_t key) {
    constexpr size_t kMaxProbes = 64;
    if (key == 0) return nullptr;
    for (size_t probe = 0; probe < kMaxProbes; ++probe) {
      Slot& slot = slots_[((key * kScramble >> 40) + probe) % kSize];
      uint64_t found = slot.key;
      if (found == 0 && slot.key.compare_exchange_strong(found, key)) found = key;
      if (found == key) return &slot.value;
    }
    StoreNotice({"too many NCCL communicators or peers: waits for the later ones are not counted"});
    return nullptr;
  }

 private:
  struct Slot {
    std::atomic<uint64_t> key;
    Value value;
  };
  Slot slots_[kSize];
};

struct Communicator {
  std::atomic<uint64_t> collectives;
  std::atomic<uint32_t> size, own_rank;  // Both are unknown while the size is 0.
};

constinit FixedMap<Communicator, 4096> communicators{};
constinit FixedMap<std::atomic<uint64_t>, 16384> message_counts{};
// A payload does not say which of a process's members of a communicator makes the call.
constinit std::atomic<bool> has_several_devices{false};
GPROF_THREAD_LOCAL uint32_t open_groups = 0;

bool IsAnotherDevice(uint64_t device) {
  static constinit std::atomic<uint64_t> first_plus_one{0};
  uint64_t known = 0;
  return !first_plus_one.compare_exchange_strong(known, device + 1) && known != device + 1;
}

RankAndSize PlaceInJob() {
  const RankAndSize corrected = corrected_rank;
  return corrected ? corrected : RankAndSize{ThePlan().process.rank, ThePlan().process.world_size};
}

// NCCL does not tell who the other members are. In a communicator as large as the job, in which
// this process has its own rank, they are taken to have theirs. Were that wrong, the other side
// would not number its messages, and so nothing would be matched wrongly.
std::optional<uint32_t> JobRank(const Communicator& communicator, std::optional<uint64_t> rank) {
  const RankAndSize process = PlaceInJob();
  const bool is_world =
      communicator.size == process.world_size && communicator.own_rank == process.rank;
  return is_world && rank && *rank < process.world_size ? rank : std::nullopt;
}

void Identify(Event& event, TransferType type, uint64_t id, const NcclPayload& payload) {
  Communicator* communicator = communicators.At(id);
  if (communicator == nullptr) return;
  event.attributes.AddNumber(LabelTag::kCommunicator, id);
  event.attributes.AddNumber(LabelTag::kCommunicatorSize, communicator->size.load());
  if (has_several_devices) return;

  const bool is_message = type == TransferType::kSend || type == TransferType::kReceive;
  const std::optional<uint32_t> peer =
      JobRank(*communicator, payload[is_message ? NcclPayload::kPeer : NcclPayload::kRoot]);
  if (peer) event.Set(Field::kPeer, *peer);
  if (!is_message) {
    event.Set(Field::kSeq, ++communicator->collectives);
  } else if (peer) {
    const uint64_t route = uint64_t{*peer} * 2 + (type == TransferType::kSend);
    if (auto* count = message_counts.At(id * kScramble + route)) event.Set(Field::kSeq, ++*count);
  }
}

void StartTransfer(const Function& function, const NcclPayload& payload) {
  const std::optional<uint64_t> bytes = payload[NcclPayload::kBytes];
  if (!bytes) return;
  Event event(Kind::kTransferStart);
  event.SetName(function.name);
  event.attributes.AddNumber(LabelTag::kApi, format::Api::kNccl);
  event.attributes.AddNumber(LabelTag::kTransfer, function.type);
  event.attributes.AddNumber(LabelTag::kBlocking, true);  // Its kernel sees it through.
  event.Set(Field::kBytes, *bytes);
  if (open_groups != 0) event.Set(Field::kCount, open_groups);
  Identify(event, function.type, payload[NcclPayload::kCommunicator].value_or(0), payload);
  if (Recording()) Record(event);
}

}  // namespace

void OnNcclPush(const nvtxEventAttributes_t* attributes) {
  const nvtxEventAttributes_t given = ReadAttributes(attributes);
  WithMessage(given.messageType, given.message, [&](std::string_view name) {
    if (name == "ncclGroupStart") ++open_groups;
    if ((name == "ncclGroupEnd" || name == "ncclGroupSimulateEnd") && open_groups != 0) {
      --open_groups;
    }
    const Function* function = std::ranges::find(kFunctions, name, &Function::name);
    const auto* payloads = reinterpret_cast<const nvtxPayloadData_t*>(given.payload.ullValue);
    if (function != std::end(kFunctions) && given.payloadType == NVTX_PAYLOAD_TYPE_EXT &&
        payloads != nullptr && given.reserved0 > 0) {
      StartTransfer(*function, NcclPayload({payloads, static_cast<size_t>(given.reserved0)}));
    }
  });
}

void OnNcclPop(const NcclPayload& payload) {
  const std::optional<uint64_t> device = payload[NcclPayload::kDevice];
  if (payload[NcclPayload::kDeviceCount] > 1 || (device && IsAnotherDevice(*device))) {
    has_several_devices = true;
    if (PlaceInJob().world_size > 1) {
      StoreNotice({"a process uses NCCL on several GPUs, so its waits for others are not counted"});
    }
  }
  // ncclCommSplit gives the size and rank of the parent, beside the id of the child.
  if (payload[NcclPayload::kParent]) return;
  const auto size = payload[NcclPayload::kRankCount], rank = payload[NcclPayload::kRank];
  Communicator* communicator = communicators.At(payload[NcclPayload::kCommunicator].value_or(0));
  if (communicator == nullptr || !size || !rank) return;
  communicator->own_rank = *rank;
  communicator->size = *size;
}

}  // namespace gpuprof::nvtx
