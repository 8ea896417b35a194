#include "inject/nccl/graph_nodes.h"

#include <utility>
#include <vector>

#include "collector/base/system.h"
#include "inject/cuda/graph_transfers.h"
#include "inject/session/definitions.h"
#include "inject/session/gate.h"

namespace gpuprof::nccl {
namespace {

struct Awaiting {
  std::vector<Transfer> transfers;
  bool is_launching = false;  // A program may add kernels of its own inside a group.
};
GPROF_THREAD_LOCAL Awaiting* awaiting = nullptr;

// Tells a flight recorder the thread's latest collective. An empty `name` says that there is none.
void DefineLatestCollective(std::string_view name, std::optional<uint64_t> number, uint64_t call) {
  PendingEvent event(Kind::kTransferStart);
  event.SetName(name);
  event.attributes.AddNumber(LabelTag::kApi, format::Api::kNccl);
  event.attributes.AddNumber(LabelTag::kRole, format::Role::kGraphLaunch);
  event.attributes.AddNumber(LabelTag::kTransfer, format::TransferType::kCollective);
  event.Set(Field::kId, call);
  if (number) event.Set(Field::kSeq, *number);
  DefineIfCollective(event, format::TransferType::kCollective);
}

// A group may have several kernels. The first takes all its transfers, so that each is counted
// once, and the reader leaves them untimed.
void HandOver(const cuda::AddNodeTransfer& add, uint64_t call) {
  static constinit std::atomic<uint64_t> last_order{0};
  if (awaiting == nullptr || !awaiting->is_launching) return;
  for (const Transfer& transfer : std::exchange(awaiting->transfers, {})) {
    // NCCL forbids using a communicator on two threads at once, so no later number is taken yet.
    if (transfer.counter != nullptr) --*transfer.counter;
    PendingEvent event(Kind::kNodeTransfer);
    transfer.Describe(event);
    add(event, {.count = transfer.counter,
                .collective = transfer.IsMessage() ? "" : transfer.name,
                .order = ++last_order});
    // The collective was recorded as the thread's latest before it was known to start nothing.
    if (!transfer.IsMessage() && Recording()) DefineLatestCollective("", {}, call);
  }
}

constexpr cuda::GraphTransferHooks kGraphHooks{.describe_node = HandOver,
                                               .note_last_collective = DefineLatestCollective};

}  // namespace

void Transfer::Describe(PendingEvent& event) const {
  event.SetName(name);
  event.attributes.AddNumber(LabelTag::kApi, format::Api::kNccl);
  event.attributes.AddNumber(LabelTag::kTransfer, type);
  // The kernel lasts until the transfer is complete.
  event.attributes.AddNumber(LabelTag::kBlocking, true);
  if (communicator != 0) {
    event.attributes.AddNumber(LabelTag::kCommunicator, communicator);
    event.attributes.AddNumber(LabelTag::kCommunicatorSize, communicator_size);
  }
  event.attributes.AddNumber(LabelTag::kPeerIsMember, true);
  event.Set(Field::kBytes, bytes);
  if (peer) event.Set(Field::kPeer, *peer);
}

void AwaitNode(const Transfer& transfer) {
  const ErrnoGuard errno_guard;
  cuda::graph_transfer_hooks.store(&kGraphHooks, std::memory_order_release);
  try {
    if (awaiting == nullptr) awaiting = new Awaiting;
    awaiting->transfers.push_back(transfer);
  } catch (const std::bad_alloc&) {
    Remark({"NCCL calls in and after a CUDA graph may be matched wrongly: out of memory"});
  }
}

void BeginLaunch() {
  if (awaiting != nullptr) awaiting->is_launching = true;
}

void EndLaunch() {
  if (awaiting != nullptr && awaiting->is_launching) delete std::exchange(awaiting, nullptr);
}

}  // namespace gpuprof::nccl
