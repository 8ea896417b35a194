// One MPI call on its way through a hook: its arguments, and the events that it leaves.
//
// Error handlers throw and longjmp through these frames, so nothing in them has a destructor that
// matters, and they are compiled without exception support.
#pragma once

#include <algorithm>

#include "collector/base/mix.h"
#include "collector/channel/channel.h"
#include "inject/mpi/communicators.h"
#include "inject/mpi/functions.h"
#include "inject/mpi/requests.h"
#include "inject/session/definitions.h"

namespace gpuprof::mpi {

// Calls an MPI function with thirteen arguments. Most functions have fewer, and ignore the rest.
inline int Invoke(void* function, const Word* w) {
  using Widest =
      int (*)(Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word);
  return reinterpret_cast<Widest>(function)(w[0], w[1], w[2], w[3], w[4], w[5], w[6], w[7], w[8],
                                            w[9], w[10], w[11], w[12]);
}

[[gnu::always_inline]] inline void AddLabel(PendingEvent& event, const Transfer& transfer) {
  event.attributes.AddNumber(LabelTag::kTransfer, transfer.type);
  event.attributes.AddNumber(LabelTag::kCommunicator, transfer.communicator);
  event.attributes.AddNumber(LabelTag::kCommunicatorSize, transfer.members);
  if (transfer.blocking) event.attributes.AddNumber(LabelTag::kBlocking, 1);
}

// A hash of all that AddLabel reads.
inline uint64_t KeyOfLabel(const Transfer& transfer) {
  const uint64_t rest = uint64_t{transfer.members} << 32 |
                        static_cast<uint64_t>(transfer.type) << 1 | (transfer.blocking ? 1 : 0);
  return MixWords(0, transfer.communicator, rest);
}

[[gnu::always_inline]] inline void AddFields(PendingEvent& event, const Transfer& transfer) {
  event.Set(Field::kBytes, transfer.bytes);
  if (transfer.peer >= 0) event.Set(Field::kPeer, transfer.peer);
  if (transfer.tag >= 0) event.Set(Field::kPayload, transfer.tag);
  if (transfer.number != 0) event.Set(Field::kSeq, transfer.number);
}

// Grows just before each capture opens.
inline constinit std::atomic<uint32_t> capture_epoch{0};

class Call {
 public:
  Call(const Function& function, void* next, Word* arguments, const void* caller)
      : function_(function), next_(next), arguments_(arguments), caller_(caller) {}

  // Whether the thread is inside another Call. `frame` is an address in the hook's own frames.
  static bool IsNested(const void* frame);

  // Whether a nested call comes from a PMPI tool to which we passed the enclosing call.
  static bool IsFromTool();
  // Passes a nested call on.
  static int InvokeNested(void* next, const Word* arguments);

  // Runs the function's handler.
  int Run();
  // Runs the handler of a nested call, which takes its transfers' numbers but leaves no events.
  int RunNested();

  Style GetStyle() const { return function_.style; }
  bool Blocks() const { return GetStyle() == Style::kBlocking; }
  bool Polls() const { return GetStyle() == Style::kPoll; }
  // Whether its transfer may yet be recorded, by this call or by the one that completes it.
  bool MayBeSeen() const { return is_recorded_ || !Blocks(); }

  Word operator[](size_t i) const { return arguments_[i]; }
  size_t Last() const { return function_.arity - 1; }
  int Int(size_t i) const { return static_cast<int>(arguments_[i]); }
  int IntAt(size_t i, size_t index = 0) const {
    return reinterpret_cast<int*>(arguments_[i])[index];
  }
  Handle HandleIn(size_t i) const { return library.AsHandle(arguments_[i]); }
  // The count in argument i, or in the array there. Both give 0 for a negative or missing count.
  uint64_t Count(size_t i) const {
    return std::max<int64_t>(function_.has_large_counts ? int64_t(arguments_[i]) : Int(i), 0);
  }
  uint64_t CountAt(size_t i, size_t index) const {
    if (arguments_[i] == 0) return 0;
    const auto* large = reinterpret_cast<const int64_t*>(arguments_[i]);
    return std::max<int64_t>(function_.has_large_counts ? large[index] : IntAt(i, index), 0);
  }
  // The size of `count` items of the datatype in argument i, which need not be valid if `count` is
  // 0.
  uint64_t Bytes(uint64_t count, size_t i) const {
    return count != 0 ? count * library.SizeOf(HandleIn(i)) : 0;
  }
  // The size of one block, where the counts are followed by displacements and an array of
  // datatypes.
  uint64_t TypedBytesAt(size_t counts, size_t index) const {
    const uint64_t count = arguments_[counts + 2] != 0 ? CountAt(counts, index) : 0;
    return count != 0 ? count * library.SizeOf(library.HandleAt(arguments_[counts + 2], index)) : 0;
  }
  // Counts a collective that has no root and no bytes.
  Transfer NextCollective(Handle communicator) const {
    Transfer next{.type = TransferType::kCollective, .blocking = Blocks(), .handle = communicator};
    CountCollective(next);
    return next;
  }
  // Has MPI fill `room` if the program ignores the statuses of argument i.
  void WantStatus(size_t i, StatusRoom* room) {
    if (library.IgnoresStatus(arguments_[i])) arguments_[i] = reinterpret_cast<Word>(room);
  }

  // Records the call's beginning, if that is not yet done. Until then, a poll has found nothing.
  void Begin() {
    if (is_recorded_ && channel_ == nullptr) RecordBegin();
  }
  // For a poll that leaves what it found in place, as MPI_Iprobe does. Of a run of such polls, only
  // the first is recorded as a call, and returns true.
  bool BeginUnlessRepeated();
  void Start(const Transfer& transfer) {
    if (!is_recorded_) return;
    if (may_discard) DefineCollective(transfer);
    RecordTransfer(Kind::kTransferStart, transfer, began_);
  }
  void End(const Transfer& transfer) {
    if (is_recorded_) RecordTransfer(Kind::kTransferEnd, transfer, ended_);
  }
  // Before the call is forwarded.
  void EndAtOnce(const Transfer& transfer) {
    if (is_recorded_) RecordTransfer(Kind::kTransferEnd, transfer, began_);
  }

  // Calls MPI.
  int Forward();
  // Forwards a call that starts this transfer and, unless it blocks, returns a request for it.
  int ForwardTransfer(const Transfer& transfer);
  // The same, for an operation with further `parts`, of which it takes charge.
  int ForwardTransfers(const Transfer& transfer, const TransferList& parts);
  // Forwards a call that returns a request for MPI_Start.
  int ForwardPersistent(Request request);

  // Remembers the request in argument i, which this call has made for a transfer under way.
  void AddRequest(size_t i, const Transfer& transfer, const TransferList& parts = {}) {
    NoteStarted(requests.Add(library.HandleAt(arguments_[i]), {transfer, parts}), transfer);
  }
  // Tells a flight recorder that the request in this slot is under way.
  void NoteStarted(uint32_t slot, const Transfer& transfer) const {
    if (may_discard) DefineRequest(slot, transfer);
  }
  // As Requests::Finish, and tells a flight recorder.
  static std::optional<Request> FinishRequest(Handle handle, uint64_t as_of, bool freed) {
    return may_discard ? FinishDefinedRequest(handle, as_of, freed)
                       : requests.Finish(handle, as_of, freed);
  }

 private:
  void RecordBegin();
  void RecordTransfer(Kind kind, const Transfer& transfer, const uint64_t& time);
  [[gnu::cold]] void DefineCollective(const Transfer& transfer) const;
  [[gnu::cold]] void DefineRequest(uint32_t slot, const Transfer& transfer) const;
  [[gnu::cold]] static std::optional<Request> FinishDefinedRequest(Handle handle, uint64_t as_of,
                                                                   bool freed);

  const Function& function_;
  void* const next_;
  Word* const arguments_;
  const void* const caller_;
  bool is_recorded_ = false, is_repeat_ = false, is_nested_ = false;
  uint32_t capture_epoch_ = 0;
  Channel* channel_ = nullptr;      // Set once the beginning is recorded.
  uint64_t began_ = 0, ended_ = 0;  // In ticks.
};

}  // namespace gpuprof::mpi
