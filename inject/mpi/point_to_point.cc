// Sends, receives and probes, and the calls that start and complete requests. The numbers here are
// places in the argument lists of the MPI standard.
#include "inject/mpi/call.h"
#include "inject/mpi/requests.h"

namespace gpuprof::mpi {
namespace {

// Describes a message from the call's arguments, in which the tag follows the rank. Nothing travels
// to or from MPI_PROC_NULL.
Transfer Message(const Call& call, TransferType type, size_t rank, size_t communicator,
                 Numbering numbering) {
  if (call.Int(rank) == library.NoProcess()) return {};
  Transfer message{.type = type,
                   .blocking = call.Blocks(),
                   .handle = call.HandleIn(communicator),
                   .rank = call.Int(rank),
                   .tag = call.Int(rank + 1)};
  AddressMessage(message, numbering);
  return message;
}

// All sends begin with the buffer, count, datatype, rank and tag.
Transfer Outgoing(const Call& call, size_t communicator, Numbering numbering) {
  Transfer send = Message(call, TransferType::kSend, 3, communicator, numbering);
  if (send.type != TransferType::kNone) send.bytes = call.Bytes(call.Count(1), 2);
  return send;
}

// Completes a receive's description with what its status says.
Transfer Resolved(Transfer receive, const Status& status) {
  if (!receive.IsReceive()) return receive;
  receive.bytes = status.bytes;
  if (receive.HasWildcard()) {
    receive.rank = status.source;
    receive.tag = status.tag;
    AddressMessage(receive, Numbering::kTake);
  } else if (receive.number != 0 && HasLostCount(receive)) {
    receive.number = 0;
  }
  return receive;
}

// Forwards a call whose last argument is the status of `receive`.
int AwaitMessage(Call& call, const Transfer& receive) {
  StatusRoom room;
  call.WantStatus(call.Last(), &room);
  const int result = call.ForwardTransfer(receive);
  if (result == 0) {
    call.End(Resolved(receive, library.StatusAt(call[call.Last()])));
  }
  return result;
}

// The arguments are the buffer, partitions, count, datatype, rank, tag and communicator. The two
// sides are matched once, in the order of these calls and apart from other messages.
int PreparePartitioned(Call& call, TransferType type) {
  Request request{Message(call, type, 4, 6, Numbering::kNone)};
  Transfer& message = request.transfer;
  if (message.type != TransferType::kNone && message.tag >= 0) {
    message.tag += format::kFirstImpliedTag;
    AddressMessage(message, Numbering::kTake);
    message.tag -= format::kFirstImpliedTag;
  }
  if (message.type == TransferType::kSend) {
    request.partitions = call.Count(1);
    message.bytes = call.Bytes(request.partitions * std::max<int64_t>(call[2], 0), 3);
  }
  request.CountOwnStarts();
  return call.ForwardPersistent(request);
}

int MarkReady(Call& call, int partitions) {
  const auto send = requests.MarkReady(call.HandleIn(call.Last()), std::max(partitions, 0));
  if (send) call.Start(*send);
  return call.Forward();
}

int Exchange(Call& call, size_t source, size_t communicator) {
  const Transfer send = Outgoing(call, communicator, Numbering::kTake);
  const Transfer receive =
      Message(call, TransferType::kReceive, source, communicator, Numbering::kTake);
  int result = 0;
  if (call.Blocks()) {
    call.Start(send);
    result = AwaitMessage(call, receive);
  } else {
    // MPICH does not fill in the status of this kind of request.
    call.Start(receive);
    result = call.ForwardTransfer(send);
    if (result != 0 || receive.HasWildcard()) LoseCount(receive);
  }
  if (result != 0) LoseCount(send);
  return result;
}

// A probe has the source, tag, communicator and, if it polls, a flag. Returns nothing if no message
// was found.
std::optional<Transfer> RunProbe(Call& call, Numbering numbering, int& result) {
  Transfer wanted;
  if (call.Blocks()) {
    wanted = Message(call, TransferType::kReceive, 0, 2, Numbering::kNone);
    call.Start(wanted);
  }
  StatusRoom room;
  call.WantStatus(call.Last(), &room);
  result = call.Forward();
  if (result != 0 || (call.Polls() && call.IntAt(3) == 0)) return std::nullopt;
  if (call.Polls()) wanted = Message(call, TransferType::kReceive, 0, 2, Numbering::kNone);
  if (wanted.IsReceive()) {
    const Status status = library.StatusAt(call[call.Last()]);
    wanted.rank = status.source;
    wanted.tag = status.tag;
    AddressMessage(wanted, numbering);
  }
  return wanted;
}

int StartEach(Call& call, Word handles, int count) {
  if (handles == 0) count = 0;
  for (int i = 0; i < count; ++i) {
    const Handle handle = library.HandleAt(handles, i);
    std::optional<Request> request = requests.Find(handle);
    if (!request || !request->is_persistent) continue;
    request->Restart();
    requests.Replace(handle, *request);
    if (request->partitions == 0) call.Start(request->transfer);
    for (const Transfer& part : request->parts.Items()) call.Start(part);
    call.NoteStarted(request->slot, request->transfer);
  }
  const int result = call.Forward();
  for (int i = 0; result != 0 && i < count; ++i) {
    if (const auto request = requests.Find(library.HandleAt(handles, i))) {
      LoseCount(request->transfer);
    }
  }
  return result;
}

// A wait or test. It remembers the handles, which MPI overwrites, and provides statuses if the
// program does not.
class Completion {
 public:
  Completion(Call& call, Word handles, int count)
      : call_(call), array_(handles), count_(handles != 0 ? std::max(count, 0) : 0) {
    if (count_ > kFew) {
      many_ = std::malloc(count_ * (sizeof(Handle) + sizeof(StatusRoom)));
      if (many_ == nullptr) {
        LoseAllCounts();
        count_ = 0;
        return;
      }
      handles_ = static_cast<Handle*>(many_);
      room_ = reinterpret_cast<StatusRoom*>(handles_ + count_);
    }
    for (int i = 0; i < count_; ++i) handles_[i] = library.HandleAt(array_, i);
    if (count_ != 0) call.WantStatus(call.Last(), room_);
  }
  Completion(const Completion&) = delete;
  ~Completion() { std::free(many_); }

  // Calls MPI, and then `collect`, which is to call Complete, if the argument at `flag` allows.
  template <typename Collect>
  int Run(std::optional<size_t> flag, Collect collect) {
    as_of_ = requests.Now();
    const int result = call_.Forward();
    if (result != 0) {
      AbandonFinished();
    } else if (count_ != 0 && (!flag || !call_.Polls() || call_.IntAt(*flag) != 0)) {
      collect();
    }
    return result;
  }

  void Complete(int index, int status_index) {
    if (index < 0 || index >= count_ || handles_[index] == library.NoRequest()) return;
    const std::optional<Request> request =
        Call::FinishRequest(handles_[index], as_of_, IsFreed(index));
    // A persistent request that is not active is complete however often one asks.
    if (!request && IsFreed(index)) call_.Begin();
    if (!request) return;
    if (request->is_active) End(*request, status_index);
    if (IsFreed(index) || !request->is_persistent) request->parts.Free();
  }

 private:
  static constexpr int kFew = 32;

  bool IsFreed(int index) const { return library.HandleAt(array_, index) == library.NoRequest(); }

  void End(const Request& request, int status_index) {
    const auto read_status = [&] { return library.StatusAt(call_[call_.Last()], status_index); };
    call_.Begin();
    for (Transfer part : request.parts.Items()) {
      if (part.type == TransferType::kFileRead)
        part.bytes = std::min(part.bytes, read_status().bytes);
      call_.End(part);
    }
    const Transfer& transfer = request.transfer;
    if (!transfer.IsReceive() && !request.is_cancelled) return call_.End(transfer);
    const Status status = read_status();
    if (request.is_cancelled && status.cancelled) return GiveBackNumber(transfer);
    call_.End(Resolved(transfer, status));
  }

  void AbandonFinished() {
    for (int i = 0; i < count_; ++i) {
      if (handles_[i] == library.NoRequest()) continue;
      const auto request =
          IsFreed(i) ? Call::FinishRequest(handles_[i], as_of_, true) : requests.Find(handles_[i]);
      if (request && (IsFreed(i) || request->is_persistent)) Abandon(*request);
      if (request && IsFreed(i)) request->parts.Free();
    }
  }

  Call& call_;
  const Word array_;
  int count_;
  uint64_t as_of_ = 0;
  void* many_ = nullptr;
  Handle few_handles_[kFew];
  StatusRoom few_statuses_[kFew];
  Handle* handles_ = few_handles_;
  StatusRoom* room_ = few_statuses_;
};

}  // namespace

int Send(Call& call) {
  if (call.GetStyle() == Style::kPersistent) {
    return call.ForwardPersistent({Outgoing(call, 5, Numbering::kNone)});
  }
  return call.ForwardTransfer(Outgoing(call, 5, Numbering::kTake));
}

int Receive(Call& call) {
  if (call.GetStyle() == Style::kPersistent) {
    return call.ForwardPersistent({Message(call, TransferType::kReceive, 3, 5, Numbering::kNone)});
  }
  const Transfer receive = Message(call, TransferType::kReceive, 3, 5, Numbering::kTake);
  return call.Blocks() ? AwaitMessage(call, receive) : call.ForwardTransfer(receive);
}

int Sendrecv(Call& call) { return Exchange(call, 8, 10); }
int SendrecvReplace(Call& call) { return Exchange(call, 5, 7); }

int PartitionedSend(Call& call) { return PreparePartitioned(call, TransferType::kSend); }
int PartitionedReceive(Call& call) { return PreparePartitioned(call, TransferType::kReceive); }
int ReadyOne(Call& call) { return MarkReady(call, 1); }
int ReadyRange(Call& call) { return MarkReady(call, call.Int(1) - call.Int(0) + 1); }
int ReadyList(Call& call) { return MarkReady(call, call.Int(0)); }

// A probe is where the wait for a message is. The receive then has the bytes.
int Probe(Call& call) {
  int result = 0;
  std::optional<Transfer> found = RunProbe(call, Numbering::kPeek, result);
  if (found && (call.Blocks() || call.BeginUnlessRepeated())) {
    found->blocking = false;  // The receive is yet to be posted.
    call.End(*found);
  }
  return result;
}

int MatchedProbe(Call& call) {
  int result = 0;
  std::optional<Transfer> found = RunProbe(call, Numbering::kTake, result);
  if (!found) return result;
  found->blocking = true;  // It takes the message, also if it polls.
  call.End(*found);
  found->blocking = false;
  if (found->IsReceive()) matched_messages.Add(library.HandleAt(call[call.Last() - 1]), {*found});
  return result;
}

int MatchedReceive(Call& call) {
  const auto message = call[3] != 0
                           ? matched_messages.Finish(library.HandleAt(call[3]), UINT64_MAX, true)
                           : std::nullopt;
  const Transfer receive = message ? message->transfer : Transfer{};
  StatusRoom room;
  if (call.Blocks()) call.WantStatus(4, &room);
  const int result = call.Forward();
  if (result != 0) return result;
  if (call.Blocks()) {
    call.End(Resolved(receive, library.StatusAt(call[4])));
  } else {
    call.AddRequest(4, receive);
  }
  return result;
}

int Start(Call& call) { return StartEach(call, call[0], 1); }
int StartAll(Call& call) { return StartEach(call, call[1], call.Int(0)); }

int CompleteOne(Call& call) {
  Completion completion(call, call[0], 1);
  return completion.Run(1, [&] { completion.Complete(0, 0); });
}

int CompleteAny(Call& call) {
  Completion completion(call, call[1], call.Int(0));
  return completion.Run(3, [&] { completion.Complete(call.IntAt(2), 0); });
}

int CompleteAll(Call& call) {
  Completion completion(call, call[1], call.Int(0));
  return completion.Run(2, [&] {
    for (int i = 0; i < call.Int(0); ++i) completion.Complete(i, i);
  });
}

int CompleteSome(Call& call) {
  Completion completion(call, call[1], call.Int(0));
  return completion.Run(std::nullopt, [&] {
    for (int i = 0; i < call.IntAt(2); ++i) completion.Complete(call.IntAt(3, i), i);
  });
}

// The request stays, and a wait or test completes it.
int GetStatus(Call& call) {
  const int result = call.Forward();
  if (result == 0 && call.IntAt(1) != 0) call.BeginUnlessRepeated();
  return result;
}

int HasArrived(Call& call) {
  const int result = call.Forward();
  if (result == 0 && call.IntAt(2) != 0) call.BeginUnlessRepeated();
  return result;
}

int Cancel(Call& call) {
  if (auto request = call[0] != 0 ? requests.Find(library.HandleAt(call[0])) : std::nullopt) {
    request->is_cancelled = true;
    requests.Replace(library.HandleAt(call[0]), *request);
  }
  return call.Forward();
}

int FreeRequest(Call& call) {
  if (call[0] != 0) {
    if (const auto request = Call::FinishRequest(library.HandleAt(call[0]), UINT64_MAX, true)) {
      Abandon(*request);
      request->parts.Free();
    }
  }
  return call.Forward();
}

}  // namespace gpuprof::mpi
