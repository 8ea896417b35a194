#include "inject/distributed/calls.h"

#include <utility>

#include "inject/distributed/table.h"
#include "inject/session/definitions.h"
#include "inject/session/threads.h"
#include "inject/stacks/caller_stack.h"
#include "inject/waits/polls.h"

namespace gpuprof::distributed {
namespace {

struct Pending {
  Transfer transfer;
  const void* bucket;
  uint64_t key_in_reducer;  // Of its second entry, if DDP started it. Otherwise 0.
};

// The transfers that a reducer has started in this backward pass, and how many it has waited for.
struct Reducer {
  uint64_t started, awaited;
  const void* last_bucket;
};

struct InBucket {
  const void *reducer, *bucket;
};

constinit Table<Pending, 16384> pending{};  // By work, and by KeyIn.
constinit Table<Reducer, 256> reducers{};
GPROF_THREAD_LOCAL InBucket in_bucket{};
GPROF_THREAD_LOCAL bool call_is_open = false;

// Odd, and so no work's address.
uint64_t KeyIn(const void* reducer, uint64_t index) {
  return MixWords(0, KeyOf(reducer), index) | 1;
}

void Describe(PendingEvent& event, const Transfer& transfer) {
  // A collective without data returns without waiting for anyone.
  const bool is_void = transfer.operation->type == format::TransferType::kSynchronising &&
                       transfer.bytes == 0 && transfer.operation->name != "gloo:barrier";
  event.attributes.AddNumber(
      LabelTag::kTransfer, is_void ? format::TransferType::kCollective : transfer.operation->type);
  event.attributes.AddNumber(LabelTag::kCommunicator, transfer.group);
  event.attributes.AddNumber(LabelTag::kCommunicatorSize, transfer.members);
  event.attributes.AddNumber(LabelTag::kPeerIsMember, true);
  event.Set(Field::kBytes, transfer.bytes);
  if (transfer.peer >= 0) event.Set(Field::kPeer, transfer.peer);
  if (transfer.tag >= 0) event.Set(Field::kPayload, transfer.tag);
  if (transfer.number != 0) event.Set(Field::kSeq, transfer.number);
}

void RecordTransfer(Kind kind, const Transfer& transfer) {
  if (!call_is_open || !Recording()) return;
  PendingEvent event(kind);
  Describe(event, transfer);
  Record(event);
}

// Tells a flight recorder which messages are under way. Null says that this one no longer is.
void DefineRequest(const Pending* entry, const Transfer* message) {
  constexpr uint64_t kBeyondMpis = uint64_t{1} << 32;
  if (!may_discard || entry == nullptr || !Recording()) return;
  PendingEvent event(Kind::kRequest);
  if (message != nullptr) {
    event.SetName(message->operation->name);
    Describe(event, *message);
  }
  DefineByKey(event, kBeyondMpis + pending.IndexOf(entry));
  Record(event);
}

Pending* Keep(uint64_t key, const Pending& value) {
  Pending* entry = pending.FindOrAdd(key);
  if (entry != nullptr) return &(*entry = value);
  StoreNotice({"some waits of torch.distributed are not recorded: too many calls are under way"});
  return nullptr;
}

void Close(uint32_t result) {
  if (!std::exchange(call_is_open, false) || !Recording()) return;
  PendingEvent end(Kind::kCallEnd);
  if (result != 0) end.Set(Field::kResult, result);
  Record(end);
}

// Ends the reducer's transfers up to those of `bucket`, in the open call if there is one.
void EndTransfersOf(Reducer& state, const void* reducer, const void* bucket) {
  for (; state.awaited < state.started; ++state.awaited) {
    const uint64_t key = KeyIn(reducer, state.awaited);
    const Pending* entry = pending.Find(key);
    if (entry == nullptr) continue;  // A communication hook has waited for it.
    if (bucket != nullptr && entry->bucket > bucket) return;
    RecordTransfer(Kind::kTransferEnd, entry->transfer);
    pending.Remove(key);
  }
}

}  // namespace

void BeginCall(std::string_view name) {
  EndCall();
  this_thread.feeds_others = true;
  if (!Recording()) return;
  const ErrnoGuard errno_guard;
  if (EventChannel() == nullptr) return;
  FlushPolls();
  PendingEvent begin(Kind::kCallBegin);
  begin.SetName(name);
  begin.attributes.AddNumber(LabelTag::kApi, format::Api::kMpi);
  AttachCallerStack(begin);
  Record(begin);
  call_is_open = true;
}

void EndCall() { Close(0); }

void AbandonCall() {
  LeaveBucket();
  Close(1);
}

void StartTransfer(Transfer transfer, const void* backend, const void* work) {
  Address(transfer, backend);
  Pending started{transfer, in_bucket.bucket};
  Reducer* reducer =
      in_bucket.reducer != nullptr ? reducers.Find(KeyOf(in_bucket.reducer)) : nullptr;
  if (reducer != nullptr && !transfer.IsMessage()) {
    started.key_in_reducer = KeyIn(in_bucket.reducer, reducer->started++);
    Keep(started.key_in_reducer, started);
  }
  const Pending* entry = Keep(KeyOf(work), started);
  if (transfer.IsMessage()) {
    DefineRequest(entry, &transfer);
  } else if (may_discard && Recording()) {
    PendingEvent start(Kind::kTransferStart);
    start.SetName(transfer.operation->name);
    Describe(start, transfer);
    DefineIfCollective(start, transfer.operation->type);
  }
  RecordTransfer(Kind::kTransferStart, transfer);
}

std::optional<Transfer> TransferOf(const void* work) {
  const Pending* entry = pending.Find(KeyOf(work));
  return entry != nullptr ? std::optional(entry->transfer) : std::nullopt;
}

// A collective's end is recorded first, so that a wait that never returns says what it is for.
void BeginWait(const Transfer& transfer, std::string_view name) {
  BeginCall(name);
  if (!transfer.IsMessage()) RecordTransfer(Kind::kTransferEnd, transfer);
}

void EndWait(Transfer transfer, const void* work, int source) {
  if (const Pending* entry = pending.Find(KeyOf(work))) {
    if (entry->key_in_reducer != 0) pending.Remove(entry->key_in_reducer);
    ForgetWork(work);
    if (transfer.IsReceive() && transfer.peer < 0) {
      transfer.peer = source;
      NumberMessage(transfer);
    }
    if (transfer.IsMessage()) RecordTransfer(Kind::kTransferEnd, transfer);
  }
  EndCall();
}

void ForgetWork(const void* work) {
  const Pending* entry = pending.Find(KeyOf(work));
  if (entry == nullptr) return;
  if (entry->transfer.IsMessage()) DefineRequest(entry, nullptr);
  pending.Remove(KeyOf(work));
}

// The buckets are in one array, and are reduced in its order.
void EnterBucket(const void* reducer, const void* bucket) {
  Reducer* state = reducers.Find(KeyOf(reducer));
  if (state != nullptr && bucket <= state->last_bucket) {
    EndBucketWait(reducer, nullptr);  // An exception ended the previous backward pass.
    state = nullptr;
  }
  if (state == nullptr) {
    state = reducers.FindOrAdd(KeyOf(reducer));
    if (state == nullptr) return;
    *state = {};
  }
  state->last_bucket = bucket;
  in_bucket = {reducer, bucket};
}

void LeaveBucket() { in_bucket = {}; }

void AwaitBucket(const void* reducer) {
  Reducer* state = reducers.Find(KeyOf(reducer));
  for (; state != nullptr && state->awaited < state->started; ++state->awaited) {
    if (const Pending* next = pending.Find(KeyIn(reducer, state->awaited))) {
      BeginCall(next->transfer.operation->wait_name);
      return EndTransfersOf(*state, reducer, next->bucket);
    }
  }
}

void EndBucketWait(const void* reducer, const void* bucket) {
  if (Reducer* state = reducers.Find(KeyOf(reducer))) EndTransfersOf(*state, reducer, bucket);
  if (bucket == nullptr) reducers.Remove(KeyOf(reducer));
  EndCall();
}

}  // namespace gpuprof::distributed
