// Windows, accesses to them, and their three kinds of epoch. A window is numbered as a communicator
// of its own. The numbers here are places in the argument lists of the MPI standard.
#include "inject/mpi/call.h"

namespace gpuprof::mpi {
namespace {

// By window: the messages of MPI_Win_start and of MPI_Win_post, until their epochs end.
constinit Requests access_epochs, exposure_epochs;

int CreateWindowOn(Call& call, size_t communicator) {
  Transfer creation = call.NextCollective(call.HandleIn(communicator));
  const int result = call.ForwardTransfer(creation);
  if (result == 0) AddCopy(library.HandleAt(call[call.Last()]), creation, Owner::kWindow);
  return result;
}

// The window is the last argument but for a request.
Handle WindowOf(const Call& call) { return call.HandleIn(call.Last() - (call.Blocks() ? 0 : 1)); }

// Without a `target` argument, it concerns all members.
Transfer OnWindow(const Call& call, TransferType type, std::optional<size_t> target) {
  if (!call.MayBeSeen() || (target && call.Int(*target) == library.NoProcess())) return {};
  Transfer transfer{
      .type = type, .handle = WindowOf(call), .rank = target ? call.Int(*target) : -1};
  AddressMessage(transfer, Numbering::kNone);
  return transfer;
}

int Access(Call& call, TransferType type, size_t target, uint64_t count, size_t datatype) {
  Transfer access = OnWindow(call, type, target);
  if (access.type != TransferType::kNone) access.bytes = call.Bytes(count, datatype);
  return call.ForwardTransfer(access);
}

// The end is recorded first, so that a call that hangs shows its target.
int EndOnWindow(Call& call, TransferType type, std::optional<size_t> target) {
  call.EndAtOnce(OnWindow(call, type, target));
  return call.Forward();
}

// A numbered message for each of `tags` and each member of the group in the first argument.
TransferList MessagesWithGroup(const Call& call, TransferType type,
                               std::initializer_list<uint32_t> tags) {
  const Handle group = call.HandleIn(0), window = call.HandleIn(2);
  const int size = IdOf(window) != 0 ? library.SizeOfGroup(group) : 0;
  TransferList messages = TransferList::WithRoom(size * tags.size());
  for (int member = 0; member < size; ++member) {
    const int rank = library.RankInWindow(group, member, window);
    for (const uint32_t tag : tags) {
      Transfer message{.type = type,
                       .blocking = type == TransferType::kSend,
                       .handle = window,
                       .rank = rank,
                       .tag = tag};
      AddressMessage(message, Numbering::kTake);
      messages.Add(message);
    }
  }
  return messages;
}

int StartAndForward(Call& call, const TransferList& messages) {
  for (const Transfer& message : messages.Items()) call.Start(message);
  const int result = call.Forward();
  for (const Transfer& message : messages.Items()) {
    if (result != 0) LoseCount(message);
  }
  return result;
}

int OpenEpoch(Call& call, const TransferList& messages, Requests& epochs) {
  const int result = StartAndForward(call, messages);
  if (result == 0) {
    epochs.Add(call.HandleIn(2), {.parts = messages});
  } else {
    messages.Free();
  }
  return result;
}

TransferList CloseEpoch(const Call& call, Requests& epochs) {
  return epochs.Finish(call.HandleIn(0), UINT64_MAX, true).value_or(Request{}).parts;
}

}  // namespace

int CreateWindow(Call& call) { return CreateWindowOn(call, 4); }
int AllocateWindow(Call& call) { return CreateWindowOn(call, 3); }
int CreateDynamicWindow(Call& call) { return CreateWindowOn(call, 1); }

int FreeWindow(Call& call) {
  if (call[0] == 0) return call.Forward();
  const Transfer last = call.NextCollective(library.HandleAt(call[0]));
  ForgetCommunicator(last.handle);
  return call.ForwardTransfer(last);
}

// A fence that ends no accesses need not wait for anyone, so it is not synchronising.
int Fence(Call& call) { return call.ForwardTransfer(call.NextCollective(call.HandleIn(1))); }

int Put(Call& call) { return Access(call, TransferType::kPut, 3, call.Count(1), 2); }
int Get(Call& call) { return Access(call, TransferType::kGet, 3, call.Count(1), 2); }
// These three have the bytes of their result, since MPI_NO_OP leaves the origin's undefined.
int GetAccumulate(Call& call) { return Access(call, TransferType::kGet, 6, call.Count(4), 5); }
int FetchAndOp(Call& call) { return Access(call, TransferType::kGet, 3, 1, 2); }
int CompareAndSwap(Call& call) { return Access(call, TransferType::kGet, 4, 1, 3); }

int LockOne(Call& call) {
  const bool is_exclusive = call.Int(0) == library.ExclusiveLock();
  const auto type = is_exclusive ? TransferType::kExclusiveLock : TransferType::kSharedLock;
  return call.ForwardTransfer(OnWindow(call, type, 1));
}
int LockAll(Call& call) {
  return call.ForwardTransfer(OnWindow(call, TransferType::kSharedLock, std::nullopt));
}
int UnlockOne(Call& call) { return EndOnWindow(call, TransferType::kSharedLock, 0); }
int UnlockAll(Call& call) { return EndOnWindow(call, TransferType::kSharedLock, std::nullopt); }
int FlushOne(Call& call) { return EndOnWindow(call, TransferType::kPut, 0); }
int FlushAll(Call& call) { return EndOnWindow(call, TransferType::kPut, std::nullopt); }

// An origin may wait for the target's post as it starts or as it completes, or not at all, which is
// just how a send waits for its receive. The target always waits for the origin to complete.
int StartAccess(Call& call) {
  return OpenEpoch(call, MessagesWithGroup(call, TransferType::kSend, {format::kEpochStartTag}),
                   access_epochs);
}

int CompleteAccess(Call& call) {
  const TransferList messages = CloseEpoch(call, access_epochs);
  for (Transfer& message : messages.Items()) {
    message.tag = format::kEpochEndTag;
    AddressMessage(message, Numbering::kTake);
  }
  const int result = StartAndForward(call, messages);
  messages.Free();
  return result;
}

int PostExposure(Call& call) {
  const auto tags = {format::kEpochStartTag, format::kEpochEndTag};
  return OpenEpoch(call, MessagesWithGroup(call, TransferType::kReceive, tags), exposure_epochs);
}

int EndExposure(Call& call) {
  const int result = call.Forward();
  if (result != 0 || (call.Polls() && call.IntAt(1) == 0)) return result;
  call.Begin();
  const TransferList messages = CloseEpoch(call, exposure_epochs);
  for (const Transfer& message : messages.Items()) call.End(message);
  messages.Free();
  return result;
}

}  // namespace gpuprof::mpi
