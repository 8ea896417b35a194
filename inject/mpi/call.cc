#include "inject/mpi/call.h"

#include "inject/stacks/caller_stack.h"
#include "inject/waits/polls.h"

namespace gpuprof::mpi {
namespace {

// While the thread is in MPI: an address above the frames of the calls that MPI makes.
GPROF_THREAD_LOCAL const void* outer_frame = nullptr;
// 1 more than the capture epoch in which the outer call's begin was recorded, or 0.
GPROF_THREAD_LOCAL uint32_t outer_epoch = 0;
// Whether the innermost call that the thread is in went to a PMPI tool, and not to MPI.
GPROF_THREAD_LOCAL bool is_in_tool = false;
GPROF_THREAD_LOCAL const Function* repeating = nullptr;

uint32_t CaptureEpoch() { return capture_epoch.load(std::memory_order_relaxed); }

// The earlier call never returned to us, and calls from deeper frames since were taken for nested.
void NoteEscape() {
  outer_frame = nullptr;
  LoseAllCounts();
  StoreNotice(
      {"an MPI call was left by an exception or a jump: later ones are not matched across "
       "ranks, and some may be missing"});
  if (outer_epoch != CaptureEpoch() + 1 || !Recording()) return;
  PendingEvent end(Kind::kCallEnd);
  end.Set(Field::kResult, UINT32_MAX);
  Record(end);
}

// These two are for a label that the channel does not know, and for whatever else is rare.
[[gnu::noinline]] void EmitBegin(Channel& channel, PendingEvent& event, const Function& function,
                                 uint64_t time, uint64_t key) {
  event.SetName(function.name);
  event.attributes.AddNumber(LabelTag::kApi, format::Api::kMpi);
  channel.Emit(event, time, key);
}

[[gnu::noinline]] void EmitTransfer(Channel& channel, Kind kind, const Transfer& transfer,
                                    uint64_t time) {
  PendingEvent event(kind);
  AddLabel(event, transfer);
  AddFields(event, transfer);
  channel.Emit(event, time, KeyOfLabel(transfer));
}

}  // namespace

bool Call::IsNested(const void* frame) {
  if (outer_frame == nullptr) return false;
  if (frame < outer_frame) return true;
  NoteEscape();
  return false;
}

bool Call::IsFromTool() { return is_in_tool; }

int Call::InvokeNested(void* next, const Word* arguments) {
  const bool was_in_tool = std::exchange(is_in_tool, !library.Holds(next));
  const int result = Invoke(next, arguments);
  is_in_tool = was_in_tool;
  return result;
}

int Call::RunNested() {
  is_nested_ = true;
  return function_.handler(*this);
}

int Call::Run() {
  this_thread.feeds_others = true;
  is_recorded_ = Recording();
  capture_epoch_ = CaptureEpoch();
  if (!Polls()) Begin();  // The stack is shortest here, and so cheapest to take.
  const int result = function_.handler(*this);
  if (!is_repeat_) repeating = nullptr;
  if (!is_recorded_) return result;
  if (result != 0) Begin();
  if (channel_ != nullptr) {
    PendingEvent end(Kind::kCallEnd);
    if (result != 0) end.Set(Field::kResult, static_cast<uint32_t>(result));
    channel_->Emit(end, ended_);
    Recording();  // The trace may have ended meanwhile: see Record.
  } else if (is_recorded_) {
    AddPolls({function_.name, format::Api::kMpi, caller_}, PollTimes::Of(began_, ended_));
  }
  return result;
}

bool Call::BeginUnlessRepeated() {
  is_repeat_ = true;
  if (std::exchange(repeating, &function_) == &function_) return false;
  Begin();
  return true;
}

void Call::RecordBegin() {
  channel_ = EventChannel();
  if (channel_ == nullptr) {
    is_recorded_ = false;
    return;
  }
  FlushPolls();
  PendingEvent begin(Kind::kCallBegin);
  AttachCallerStack(begin);
  if (began_ == 0) began_ = Ticks();
  const uint64_t key = MixWords(0, reinterpret_cast<uint64_t>(&function_), UINT64_MAX);
  if (!channel_->EmitIfKnown(begin, began_, key))
    EmitBegin(*channel_, begin, function_, began_, key);
}

void Call::RecordTransfer(Kind kind, const Transfer& transfer, const uint64_t& time) {
  Begin();
  if (channel_ == nullptr || transfer.type == TransferType::kNone) return;
  PendingEvent event(kind);
  AddFields(event, transfer);
  if (!channel_->EmitIfKnown(event, time, KeyOfLabel(transfer))) {
    EmitTransfer(*channel_, kind, transfer, time);
  }
}

[[gnu::noinline]] int Call::Forward() {
  if (is_nested_) return InvokeNested(next_, arguments_);
  if (!Polls()) {
    Begin();
  } else if (is_recorded_) {
    began_ = Ticks();
  }
  outer_frame = __builtin_frame_address(0);
  outer_epoch = channel_ != nullptr ? capture_epoch_ + 1 : 0;
  is_in_tool = !library.Holds(next_);
  const int result = Invoke(next_, arguments_);
  // The frame differs if another user-level thread has made calls meanwhile, and so ended this one.
  const bool is_intact = std::exchange(outer_frame, nullptr) == __builtin_frame_address(0);
  if (is_recorded_) {
    ended_ = Ticks();
    is_recorded_ = is_intact && Recording() && capture_epoch_ == CaptureEpoch();
  }
  return result;
}

int Call::ForwardTransfer(const Transfer& transfer) {
  if (!Blocks()) return ForwardTransfers(transfer, {});
  Start(transfer);
  const int result = Forward();
  if (result != 0) LoseCount(transfer);
  return result;
}

int Call::ForwardTransfers(const Transfer& transfer, const TransferList& parts) {
  if (GetStyle() == Style::kPersistent) {
    Request request{transfer, parts};
    request.CountOwnStarts();
    return ForwardPersistent(request);
  }
  Start(transfer);
  for (const Transfer& part : parts.Items()) Start(part);
  const int result = Forward();
  if (result == 0 && !Blocks()) {
    AddRequest(Last(), transfer, parts);
    return result;
  }
  if (result != 0) LoseCount(transfer);
  for (const Transfer& part : parts.Items()) {
    if (result == 0 && part.IsReceive()) End(part);
  }
  parts.Free();
  return result;
}

int Call::ForwardPersistent(Request request) {
  const int result = Forward();
  request.is_persistent = true;
  request.is_active = false;
  if (result == 0) {
    requests.Add(library.HandleAt(arguments_[Last()]), request);
  } else {
    request.parts.Free();
  }
  return result;
}

int Plain(Call& call) { return call.Forward(); }

}  // namespace gpuprof::mpi
