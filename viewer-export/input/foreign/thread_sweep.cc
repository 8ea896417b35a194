#include "viewer-export/input/foreign/thread_sweep.h"

#include <fmt/core.h>

#include <algorithm>

#include "viewer-export/input/foreign/calls.h"
#include "viewer-export/model/cuda_calls.h"

namespace gpuprof::foreign {
namespace {

using format::Field;
using format::Kind;

// Tracks for the events that do not come in the order of a thread's own.
constexpr uint32_t kSampleTrack = 1, kWaitTrack = 2, kOtherTrack = 3;
constexpr uint32_t kFirstLaneTid = 3'000'000'000;  // Above any that Linux gives.
constexpr size_t kForwardsKept = 1 << 17;
constexpr size_t kScopesAroundLaunch = 8;  // NCCL's are among so many innermost ones.

// Whether something that ends at `end` is over when `next` starts. Rounded times give many events
// no length, and one of those at another's end is taken to lie inside it.
bool EndsBefore(int64_t end, const Item& next) {
  return end < next.start || (end == next.start && next.end > next.start);
}

void DropEnded(std::vector<int64_t>& ends, const Item& next) {
  while (!ends.empty() && EndsBefore(ends.back(), next)) ends.pop_back();
}

}  // namespace

ThreadSweep::ThreadSweep(Recording& recording, RecordedProcess& process, TraceWriter& writer)
    : recording_(recording), process_(process), writer_(writer) {
  for (const Item& definition : process.definitions) Write(definition, process.first, kOtherTrack);
  // They count only if the process turns out to have other windows.
  for (const auto& [kind, time] :
       {std::pair(Kind::kCaptureBegin, process.first), {Kind::kCaptureEnd, process.last}}) {
    Write(Item{.kind = kind}.Set(Field::kCount, 1), time, kOtherTrack);
  }
}

void ThreadSweep::Add(Item item) {
  if (IsGpuOperation(item.kind)) {
    item.tid = {};
    return Write(item.Set(Field::kDuration, item.end - item.start), item.start);
  }
  if (const auto lane = process_.lanes.find(item.tid); lane != process_.lanes.end()) {
    item.tid = lane->second.tid;
    if (lane->second.has_started_ranges && item.kind == Kind::kRangePush) {
      item.kind = Kind::kRangeStart;
    }
  }
  Thread& thread = threads_[item.tid];
  thread.tid = item.tid;
  CloseBefore(thread, item);
  switch (item.kind) {
    case Kind::kNone: {
      const StackRef caller = thread.code.empty() ? StackRef::kNone : thread.code.back().stack;
      return thread.code.push_back({item.end, recording_.stacks.Add(caller, item.frame)});
    }
    case Kind::kRangePush:
    case Kind::kRangeStart:
      return AddRange(thread, item);
    case Kind::kOperatorBegin:
      return AddOperator(thread, item);
    case Kind::kCallBegin:
      return AddCall(thread, item);
    case Kind::kTransferStart:
    case Kind::kTransferEnd:
      Number(item);
      return Write(item, item.start);
    case Kind::kMark:
      return Write(item, item.start);
    case Kind::kTensorAllocate:
    case Kind::kTensorFree:
      return AddMemoryChange(thread, item);
    case Kind::kSample:
      return Write(item, item.start, kSampleTrack);
    case Kind::kOsCall:
    case Kind::kPolls:
      item.stack = StackOf(thread, item);
      return Write(item.Set(Field::kDuration, item.end - item.start), item.end, kWaitTrack);
    default:
      return Write(item, item.start, kOtherTrack);
  }
}

void ThreadSweep::Finish() {
  for (auto& [tid, thread] : threads_) {
    while (!thread.ends.empty()) WriteEnd(thread);
  }
  for (const auto& [id, item] : process_.inside_calls) {
    if (item.kind == Kind::kKernel) {
      AddKernelTransfer(nullptr, item, item.start, StackRef::kNone);
    } else {
      Write(item, item.start, kOtherTrack);
    }
  }
}

void ThreadSweep::CloseBefore(Thread& thread, const Item& next) {
  while (!thread.ends.empty()) {
    const End& end = thread.ends.top();
    // Calls seldom nest, so one that has no length follows the call that ends at its time.
    const bool follows_call =
        end.kind == Kind::kCallEnd && next.kind == Kind::kCallBegin && end.time == next.start;
    if (!EndsBefore(end.time, next) && !follows_call) break;
    WriteEnd(thread);
  }
  for (std::vector<Scope>* open : {&thread.code, &thread.scopes}) {
    while (!open->empty() && EndsBefore(open->back().end, next)) open->pop_back();
  }
}

void ThreadSweep::AwaitEnd(Thread& thread, const Item& item, Kind kind, uint64_t value) {
  if (item.end != kNeverEnds) thread.ends.push({item.end, begun_, kind, item.tid, value});
}

void ThreadSweep::WriteEnd(Thread& thread) {
  const End end = thread.ends.top();
  thread.ends.pop();
  Item item{.tid = end.tid, .kind = end.kind};
  if (end.kind == Kind::kRangePop) {
    item.label = static_cast<LabelRef>(end.value);
  } else if (end.kind != Kind::kCallEnd) {
    item.Set(Field::kId, end.order);
  } else {
    if (end.value != 0) item.Set(Field::kResult, end.value);
    if (end.tid == thread.tid) thread.calls.pop_back();
  }
  Write(item, end.time);
}

// Without source lines, the ranges and operators that are open stand in for them.
StackRef ThreadSweep::StackOf(const Thread& thread, const Item& item) {
  if (item.stack != StackRef::kNone) return item.stack;
  if (!thread.code.empty()) return thread.code.back().stack;
  return thread.scopes.empty() ? StackRef::kNone : thread.scopes.back().stack;
}

void ThreadSweep::OpenScope(Thread& thread, const Item& item, StackRef caller) {
  Stacks& stacks = recording_.stacks;
  const Label& label = recording_[item.label];
  // NCCL's own ranges say what is called, and not from where.
  const bool is_place = !label.name.View().starts_with("nccl") &&
                        label.name.View() != "record_param_comms" && !label.name.Empty();
  thread.scopes.push_back(
      {item.end,
       is_place ? stacks.Add(caller, stacks.Scope(recording_.range_names.Of(label.name))) : caller,
       item.transfer, item.label});
}

void ThreadSweep::AddRange(Thread& thread, Item item) {
  ++begun_;
  const Name domain = recording_[item.label].domain;
  std::vector<int64_t>& pushed = thread.pushed[domain];
  DropEnded(pushed, item);
  if (item.kind == Kind::kRangePush && (pushed.empty() || item.end <= pushed.back())) {
    pushed.push_back(item.end);
    const LabelRef pop = domain.Empty() ? LabelRef::kNone : recording_.Intern({.domain = domain});
    AwaitEnd(thread, item, Kind::kRangePop, Raw(pop));
  } else {
    item.kind = Kind::kRangeStart;
    item.Set(Field::kId, begun_);
    AwaitEnd(thread, item, Kind::kRangeEnd);
  }
  Write(item, item.start);
  NoteNcclRange(thread, item);
  OpenScope(thread, item, thread.scopes.empty() ? StackRef::kNone : thread.scopes.back().stack);
}

void ThreadSweep::AddOperator(Thread& thread, const Item& item) {
  StackRef stack = StackOf(thread, item);
  StackRef caller = thread.scopes.empty() ? StackRef::kNone : thread.scopes.back().stack;
  bool has_lines = item.stack != StackRef::kNone;
  const uint64_t number = item.Get(Field::kSeq);
  if (item.pass != Item::Pass::kNone) forwards_.resize(kForwardsKept);
  Forward* forward = item.pass != Item::Pass::kNone ? &forwards_[number % kForwardsKept] : nullptr;
  if (item.pass == Item::Pass::kBackward && forward->number == number &&
      forward->stack != StackRef::kNone) {
    // The operators inside this one have the same number, and now have its stack.
    stack = recording_.stacks.AsBackward(std::exchange(forward->stack, StackRef::kNone));
    has_lines = forward->has_lines;
    if (!has_lines) caller = stack;
  }
  if (has_lines) thread.code.push_back({item.end, stack});
  OpenScope(thread, item, caller);
  if (item.pass == Item::Pass::kForward) {
    // Of the operators that share a number, the last made the node. Each thread counts by itself,
    // so a number that two have used may be either's.
    const bool is_shared = forward->number == number && forward->tid != item.tid;
    *forward = {number, is_shared ? Tid{} : item.tid,
                is_shared ? StackRef::kNone : StackOf(thread, item), !thread.code.empty()};
  }

  Item begin{.tid = item.tid, .label = item.label, .stack = stack, .kind = item.kind};
  Write(begin.Set(Field::kId, ++begun_), item.start);
  AwaitEnd(thread, item, Kind::kOperatorEnd);
}

// A trace cannot say that two calls of a thread overlap, so the second goes on a thread of its own.
Tid ThreadSweep::LaneFor(Thread& thread, const Item& call) {
  if (thread.calls.empty() || call.end <= thread.calls.back()) {
    thread.calls.push_back(call.end);
    return call.tid;
  }
  // The lanes are a heap, with the one that is free soonest in front.
  const auto later = [](const auto& a, const auto& b) { return a.second > b.second; };
  if (!thread.lanes.empty() && thread.lanes.front().second < call.start) {
    std::ranges::pop_heap(thread.lanes, later);
  } else {
    const Tid tid{kFirstLaneTid + lane_count_++};
    thread.lanes.emplace_back(tid, 0);
    const Label label{.name = Name(fmt::format("overlapping calls of thread {}", call.tid))};
    Write({.tid = tid, .label = recording_.Intern(label), .kind = Kind::kThreadName}, call.start);
  }
  const Tid lane = thread.lanes.back().first;
  thread.lanes.back().second = call.end;
  std::ranges::push_heap(thread.lanes, later);
  return lane;
}

void ThreadSweep::AddCall(Thread& thread, Item item) {
  const Label& label = recording_[item.label];
  if (label.role == format::Role::kOther) {
    if (cuda::NameHas(label, "StreamBeginCapture")) thread.is_capturing = true;
    if (cuda::NameHas(label, "StreamEndCapture")) thread.is_capturing = false;
  } else if (thread.is_capturing) {
    Label captured = label;
    captured.captured = true;
    item.label = recording_.Intern(captured);
  }
  Item begin{.tid = LaneFor(thread, item),
             .label = item.label,
             .stack = StackOf(thread, item),
             .kind = item.kind};
  const CorrelationId id = item.Correlation();
  if (id != CorrelationId::kNone) begin.Set(Field::kId, Raw(id));
  Write(begin, item.start);
  item.tid = begin.tid;
  ++begun_;
  AwaitEnd(thread, item, Kind::kCallEnd, item.Get(Field::kResult));

  if (id == CorrelationId::kNone) return;
  const auto [first, last] = process_.inside_calls.equal_range(id);
  for (auto inside = first; inside != last; ++inside) {
    if (inside->second.kind == Kind::kKernel) {
      // The ranges around a graph's launch say nothing of its kernels.
      const bool is_graph = label.role == format::Role::kGraphLaunch;
      if (is_graph) thread.asked.reset();
      AddKernelTransfer(&thread, inside->second, item.start, begin.stack);
    } else {
      inside->second.tid = begin.tid;
      Write(inside->second, item.start);
    }
  }
  process_.inside_calls.erase(first, last);
}

// Files from 2021 have no addresses. A free is then taken to end the latest block of its size.
void ThreadSweep::AddMemoryChange(Thread& thread, Item item) {
  const bool is_free = item.kind == Kind::kTensorFree;
  if (item.field_count == 1) {
    std::vector<uint64_t>& live = blocks_[{item.label, item.Get(Field::kBytes)}];
    if (!is_free || live.empty()) live.push_back(++addresses_);
    item.Set(Field::kAddress, live.back());
    if (is_free) live.pop_back();
  }
  if (!is_free) item.stack = StackOf(thread, item);
  Write(item, item.start);
}

// NCCL launches one kernel for all the calls of a group, after their ranges have ended.
void ThreadSweep::NoteNcclRange(Thread& thread, const Item& range) {
  const Name name = recording_[range.label].name;
  const std::string_view text = name.View();
  if (!text.starts_with("nccl") || text.starts_with("nccl:") || NcclFunctionIn(text) == nullptr) {
    return;
  }
  DescribedTransfer call = recording_[range.transfer];
  call.name = name;
  if (thread.is_capturing) {
    thread.asked.reset();
  } else if (!thread.asked) {
    thread.asked = call;
  } else {
    DescribedTransfer& group = *thread.asked;
    if (group.name != name || call.peer) group.name = Name("SendRecv");
    if (group.communicator != call.communicator) group.communicator = {};
    group.bytes += call.bytes;
    group.peer.reset();
    group.number.reset();
  }
}

// `thread` launched the kernel at `time`. It is null if the launch is not in the file.
void ThreadSweep::AddKernelTransfer(Thread* thread, const Item& kernel, int64_t time,
                                    StackRef stack) {
  DescribedTransfer transfer = recording_[kernel.transfer];
  const auto take = [&](const DescribedTransfer& described) {
    if (transfer.communicator == CommunicatorId::kUnknown) transfer = described;
  };
  const NcclFunction* function = NcclFunctionIn(transfer.name.View());
  if (thread != nullptr) {
    // PyTorch knows that a group of sends and receives is an all-to-all, so its word comes first.
    const size_t count = std::min(thread->scopes.size(), kScopesAroundLaunch);
    for (const Scope& scope : std::span(thread->scopes).last(count)) {
      const std::string_view name = recording_[scope.label].name.View();
      if (function == nullptr && name.starts_with("nccl:")) function = NcclFunctionIn(name);
      if (scope.transfer != TransferRef::kNone) take(recording_[scope.transfer]);
    }
    if (const auto asked = std::exchange(thread->asked, std::nullopt)) take(*asked);
  }
  if (function == nullptr) function = NcclFunctionIn(transfer.name.View());
  // The name of a kernel that serves several calls is that of only one of them.
  if (function == nullptr) function = NcclFunctionIn(recording_[kernel.label].name.View());
  if (function == nullptr) function = NcclFunctionIn("SendRecv");

  const bool is_message = function->type == format::TransferType::kSend ||
                          function->type == format::TransferType::kReceive;
  const bool is_named = transfer.communicator != CommunicatorId::kUnknown;
  const Label label{.name = Name(function->name),
                    .api = format::Api::kNccl,
                    .transfer = function->type,
                    .communicator = is_named ? transfer.communicator : kUnnamedCommunicator,
                    .communicator_size = transfer.members,
                    .blocking = true,
                    .unnumbered = is_message || !transfer.number};
  Item item{.tid = thread != nullptr ? thread->tid : Tid{},
            .label = recording_.Intern(label),
            .stack = stack,
            .kind = Kind::kKernelTransfer};
  item.Set(Field::kDuration, kernel.end - kernel.start)
      .Set(format::KernelTransferField::kDelay, kernel.start - time)
      .Set(Field::kBytes, transfer.bytes)
      .Set(Field::kSeq, label.unnumbered ? ++unnumbered_ : transfer.number.value_or(0));
  if (is_message && transfer.peer) item.Set(Field::kPeer, Raw(*transfer.peer));
  Write(item, time, kOtherTrack);
}

void ThreadSweep::Number(Item& transfer) {
  if (recording_[transfer.label].unnumbered) transfer.Set(Field::kSeq, ++unnumbered_);
}

void ThreadSweep::Write(const Item& item, int64_t time, uint32_t track) {
  values_.clear();
  for (size_t i = 0; i < item.field_count; ++i) {
    values_.emplace_back(Field{item.fields[i]}, item.values[i]);
  }
  // Without the field, these two would have the stack of the one before.
  if (item.stack != StackRef::kNone || item.kind == Kind::kOperatorBegin ||
      item.kind == Kind::kTensorAllocate) {
    values_.emplace_back(Field::kStack, IdOf(item.stack));
  }
  writer_.Add({item.tid, track}, item.kind, IdOf(item.label), ToHostTime(recording_.epoch, time),
              values_);
}

TraceWriter::LabelId ThreadSweep::IdOf(LabelRef label) {
  if (label == LabelRef::kNone) return TraceWriter::LabelId::kNone;
  uint32_t& id = label_ids_.At(Raw(label));
  if (id == 0) id = Raw(writer_.AddLabel(recording_[label]));
  return TraceWriter::LabelId{id};
}

StackId ThreadSweep::IdOf(StackRef stack) {
  if (stack == StackRef::kNone) return StackId::kNone;
  if (const uint32_t known = stack_ids_.At(Raw(stack))) return StackId{known};
  const Stacks::Node node = recording_.stacks[stack];
  const StackId caller = IdOf(node.caller);
  const auto& [binary, source, gap] = recording_.stacks[node.frame];
  StackId id{};
  if (gap) {
    id = writer_.AddFrame(caller, nullptr, *gap);
  } else if (binary.Empty()) {
    const Module function{.path = std::string(source.file.View()),
                          .function = std::string(source.function.View())};
    id = writer_.AddFrame(caller, &function, source.line);
  } else {
    id = writer_.AddFrame(caller, {.path = std::string(binary.View())}, source);
  }
  stack_ids_.At(Raw(stack)) = Raw(id);
  return id;
}

}  // namespace gpuprof::foreign
