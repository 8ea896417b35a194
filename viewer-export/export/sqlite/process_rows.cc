#include "viewer-export/export/sqlite/process_rows.h"

#include <algorithm>
#include <bit>

#include "viewer-export/model/mpi_calls.h"
#include "viewer-export/symbols/demangle.h"

namespace gpuprof::sqlite {
namespace {

using format::Field;
using format::Kind;
using format::Memory;

// Without namespaces, template arguments and signature.
std::string_view ShortName(std::string_view demangled) {
  const std::string_view name = WithoutSignature(demangled);
  size_t start = 0, end = name.size();
  int depth = 0, parentheses = 0;
  for (size_t i = 0; i < name.size(); ++i) {
    parentheses += (name[i] == '(') - (name[i] == ')');
    if (parentheses > 0) continue;
    if (depth == 0 && name[i] == '<') end = std::min(end, i);
    depth += (name[i] == '<') - (name[i] == '>');
    if (depth == 0 && name.substr(i).starts_with("::")) start = i + 2, end = name.size();
  }
  return start < end ? name.substr(start, end - start) : demangled;
}

Value TextOf(Name name) { return If(!name.Empty(), name.View()); }

Memory MemoryOf(MemoryLocation::Kind kind) {
  using enum MemoryLocation::Kind;
  return kind == kGpu       ? Memory::kDevice
         : kind == kPinned  ? Memory::kPinned
         : kind == kManaged ? Memory::kManaged
                            : Memory::kUnknown;
}

// NULL where this call does not tell: a receive has a size only once it has ended.
Value SizeOf(const Transfer& transfer, const Call& call) {
  const bool is_known = transfer.IsCollective() ? transfer.bytes != 0
                        : transfer.IsIncoming()
                            ? !transfer.starts && !mpi::IsProbe(call.label->name)
                            : true;
  return If(is_known && call.result == 0, transfer.bytes);
}

Value CommunicatorOf(const Transfer& transfer) {
  return If(transfer.label->communicator != CommunicatorId::kUnknown, transfer.label->communicator);
}

// Nsight has one for each call: the send if there is one. A receive's end says what really came.
const Transfer* MainTransfer(std::span<const Transfer> transfers) {
  if (transfers.empty()) return nullptr;
  const auto send = std::ranges::find_if(transfers, &Transfer::IsSend);
  return send != transfers.end() ? &*send : &transfers.back();
}

}  // namespace

ProcessRows::ProcessRows(const TraceContext& context, Pid pid, uint64_t first_correlation,
                         Schema& tables, Numbering& numbering)
    : context_(context),
      pid_(pid),
      first_correlation_(first_correlation),
      tables_(tables),
      numbering_(numbering) {}

int64_t ProcessRows::StringId(Name text) {
  const auto [found, is_new] = numbering_.strings.try_emplace(text, numbering_.strings.size() + 1);
  if (is_new) tables_.strings.Add({found->second, text.View()});
  return found->second;
}

int64_t ProcessRows::ChainId(Table& table, StackId stack, const Label* call) {
  int64_t& id =
      chains_[&table][(call == nullptr ? 0 : uint64_t{call->index} + 1) << 32 | Raw(stack)];
  if (id != 0) return id;
  id = ++numbering_.last_stack;
  StackNames& names = context_.stacks;
  const Stack frames = call == nullptr ? names.OfSample(stack) : names.OfCall(stack, *call);
  for (size_t depth = 0; depth < frames.size(); ++depth) {
    const StackFrame& frame = frames[frames.size() - 1 - depth];
    // Queries join on the module, so a NULL would cost them the frame.
    const Module* module = names.ModuleOf(frame);
    table.Add({id, StringId(FunctionName(frame)),
               StringId(Name(module == nullptr ? "[unknown]" : module->path)), !frame.IsNamed(),
               depth, frame.file.Empty() ? Value() : StringId(frame.file),
               If(frame.line != 0, frame.line), frame.is_user_code});
  }
  return id;
}

Value ProcessRows::ChainOf(Table& table, const Call& call) {
  return call.stack == StackId::kNone ? Value() : ChainId(table, call.stack, call.label);
}

// When and where a domain or category got its name is not recorded.
int64_t ProcessRows::DomainId(const Label& label) {
  const auto add_name = [&](EventType type, const Value& category, Name name, int64_t domain) {
    tables_.nvtx.Add(
        {{}, {}, int{type}, category, {}, name.View(), GlobalPid(), domain, {}, {}, {}, false});
  };
  int64_t id = 0;
  if (!label.domain.Empty()) {
    const auto [found, is_new] = domains_.try_emplace(label.domain, domains_.size() + 1);
    id = found->second;
    if (is_new) add_name(kDomainName, {}, label.domain, id);
  }
  if (!label.category_name.Empty() && categories_.insert({id, label.category}).second) {
    add_name(kCategoryName, label.category, label.category_name, id);
  }
  return id;
}

void ProcessRows::AddAnnotation(const Annotation& note, EventType type, Tid tid, RunTime start,
                                const Value& end, bool open) {
  using enum format::PayloadType;
  const Label& label = *note.label;
  const int64_t domain = DomainId(label);
  const auto payload_type = note.Has(Field::kPayload) ? label.payload_type : kNone;
  tables_.nvtx.Add({start, end, int{type}, If(label.category != 0, label.category), label.color,
                    note.RawName(), GlobalTid(tid), domain,
                    If(payload_type == kUnsigned, note.payload),
                    If(payload_type == kSigned, note.payload),
                    If(payload_type == kDouble, std::bit_cast<double>(note.payload)), open});
}

void ProcessRows::Add(const Range& range) {
  AddAnnotation(range.annotation,
                range.nests || range.is_concurrent ? kPushPopRange : kStartEndRange, range.tid,
                range.start, range.end, range.open);
}

void ProcessRows::Add(const Mark& mark) {
  AddAnnotation(mark.annotation, kMark, mark.tid, mark.time, {}, false);
}

void ProcessRows::Add(const TorchOperator& op) {
  const Range& range = op.range;
  const Label& label = *range.annotation.label;
  tables_.operators.Add(
      {range.start, range.end, GlobalTid(range.tid), StringId(label.name),
       TextOf(label.input_shapes), If(op.allocated != 0, op.allocated),
       op.stack == StackId::kNone ? Value() : ChainId(tables_.stacks, op.stack, nullptr),
       range.open});
}

void ProcessRows::Add(const Allocation& block) {
  tables_.allocations.Add(
      {block.start.time, block.end.time, GlobalTid(block.tid), block.location.Text(), block.bytes,
       block.stack == StackId::kNone ? Value() : ChainId(tables_.stacks, block.stack, block.call),
       block.open});
  if (block.location.kind == MemoryLocation::Kind::kTensors) return;
  const auto add = [&](RunTime time, int operation) {
    tables_.cuda_memory.Add({time, GlobalPid(), block.location.Gpu(), block.bytes,
                             MemoryKind(MemoryOf(block.location.kind)), operation});
  };
  add(block.start.time, kAllocation);
  if (!block.open) add(block.end.time, kDeallocation);
}

void ProcessRows::AddCudaCall(const Call& call) {
  const bool is_driver = call.label->api == format::Api::kCudaDriver;
  tables_.cuda_calls.Add(
      {call.Start(), call.end, int{is_driver ? kCudaDriverClass : kCudaRuntimeClass},
       GlobalTid(call.tid), Correlation(call.correlation), StringId(call.label->name),
       If(!call.open, call.result), ChainOf(tables_.cuda_stacks, call), call.open});
}

void ProcessRows::AddWait(const Call& wait) {
  const int64_t name = StringId(wait.label->name);
  if (wait.label->api == format::Api::kOsRuntime) {
    tables_.os_calls.Add({wait.Start(), wait.end, int{kOsRuntimeClass}, GlobalTid(wait.tid), name,
                          ChainOf(tables_.os_stacks, wait)});
  } else {
    tables_.waits.Add({wait.Start(), wait.end, GlobalTid(wait.tid), name,
                       ChainOf(tables_.stacks, wait), wait.open});
  }
}

// One row for each call, so that sums of times are right.
void ProcessRows::Add(const Communication& communication) {
  const Call& call = communication.call;
  if (call.label->api != format::Api::kMpi) return;  // NCCL's are ranges and kernels.
  const uint64_t thread = GlobalTid(call.tid);
  if (mpi_threads_.insert(call.tid).second) {
    tables_.mpi_ranks.Add({thread, context_.trace.process.rank});
  }
  const int64_t name = StringId(call.label->name);
  const Value stack = ChainOf(tables_.stacks, call);
  const Transfer* main = MainTransfer(communication.transfers);
  if (mpi::CompletesRequests(call.label->name) || mpi::StartsRequests(call.label->name)) {
    tables_.mpi_waits.Add({call.Start(), call.end, thread, name, stack, call.open});
  } else if (main == nullptr || !main->HasOtherSide() || main->IsImplied() ||
             mpi::IsProbe(call.label->name) ||
             // We count these as collectives, and Nsight does not.
             (main->IsCollective() && mpi::ManagesCommunicators(call.label->name))) {
    tables_.mpi_others.Add({call.Start(), call.end, thread, name, stack, call.open});
  } else if (main->IsCollective()) {
    tables_.mpi_collectives.Add({call.Start(), call.end, thread, name, CommunicatorOf(*main),
                                 main->peer, SizeOf(*main, call), stack, call.open});
  } else {
    tables_.mpi_messages.Add({call.Start(), call.end, thread, name, CommunicatorOf(*main),
                              main->tag, main->peer, SizeOf(*main, call), stack, call.open});
  }
  for (const Transfer& transfer : communication.transfers) {
    const std::string_view kind = TransferTypeName(transfer);
    // Only one of a transfer's two rows has its size, so that sizes can be summed.
    const bool has_size = transfer.IsCounted();
    tables_.mpi_transfers.Add({call.Start(), call.end, thread, name, kind, transfer.starts,
                               CommunicatorOf(transfer), transfer.tag, transfer.peer,
                               If(has_size, SizeOf(transfer, call)), transfer.number});
  }
}

void ProcessRows::Add(const Polls& polls) {
  const Call& call = polls.call;
  Table& table = call.label->api == format::Api::kMpi ? tables_.mpi_polls : tables_.cuda_polls;
  table.Add({call.Start(), call.end, GlobalTid(call.tid), StringId(call.label->name), polls.count,
             polls.total, ChainOf(tables_.stacks, call)});
}

void ProcessRows::Add(const Dependency& dependency) {
  constexpr const char* kWays[] = {"event", "legacy_stream", "stream", "context"};
  const Awaited& awaited = dependency.awaited;
  tables_.dependencies.Add(
      {GlobalPid(), kWays[static_cast<size_t>(dependency.via)], Correlation(dependency.waiter),
       dependency.stream, Correlation(dependency.record), dependency.awaited_stream,
       Correlation(awaited.correlation), If(awaited.label != nullptr, awaited.end)});
}

void ProcessRows::Add(const Sample& sample) {
  if (sample.unsampled != 0) {
    tables_.unsampled.Add({sample.time, GlobalTid(sample.tid), sample.unsampled});
  }
  if (!sample.HasStack()) return;
  // Despite its name, cpuCycles is 1 for a sample, and 0 for a stack taken at a context switch.
  tables_.samples.Add({++numbering_.last_sample, sample.time, kThreadRunning, GlobalTid(sample.tid),
                       1, sample.sampled, ChainId(tables_.stacks, sample.stack, nullptr)});
}

const ProcessRows::KernelNames& ProcessRows::NamesOf(const Label& kernel) {
  const auto [found, is_new] = kernels_.try_emplace(kernel.name);
  if (is_new) {
    const Name demangled(Demangle(kernel.name.View()));
    found->second = {StringId(demangled), StringId(Name(ShortName(demangled.View()))),
                     StringId(kernel.name)};
  }
  return found->second;
}

void ProcessRows::NoteOrigin(const Operation& operation, const Origin& origin) {
  const NodeRuns now{operation.correlation, operation.correlation,
                     ChainId(tables_.cuda_stacks, origin.stack, origin.label)};
  NodeRuns& runs = graph_nodes_.try_emplace(operation.graph_node, now).first->second;
  if (runs.stack != now.stack) AddNode(operation.graph_node, std::exchange(runs, now));
  runs.last = now.last;
}

void ProcessRows::AddNode(GraphNodeId node, const NodeRuns& runs) {
  tables_.graph_nodes.Add(
      {GlobalPid(), node, Correlation(runs.first), Correlation(runs.last), runs.stack});
}

void ProcessRows::Add(const Operation& operation) {
  const Label& label = *operation.label;
  devices_.try_emplace(label.device);
  if (label.stream) stream_contexts_.try_emplace(*label.stream, label.context);
  const Value correlation = Correlation(operation.correlation);
  const Value node = If(operation.graph_node != GraphNodeId::kNone, operation.graph_node);
  if (operation.origin != nullptr) NoteOrigin(operation, *operation.origin);
  if (operation.kind == Kind::kKernel) {
    const KernelNames& names = NamesOf(label);
    tables_.kernels.Add({operation.start,
                         operation.end,
                         label.device,
                         label.context,
                         label.stream,
                         correlation,
                         GlobalPid(),
                         names.demangled,
                         names.brief,
                         names.mangled,
                         label.registers,
                         label.grid[0],
                         label.grid[1],
                         label.grid[2],
                         label.block[0],
                         label.block[1],
                         label.block[2],
                         label.static_shared_bytes,
                         label.dynamic_shared_bytes,
                         node});
  } else if (operation.kind == Kind::kMemcpy) {
    const bool is_peer = label.direction == format::Direction::kPeerToPeer;
    tables_.copies.Add({operation.start, operation.end, label.device, label.context, label.stream,
                        correlation, GlobalPid(), operation.bytes, CopyKind(label.direction),
                        MemoryKind(label.source_memory), MemoryKind(label.target_memory),
                        If(is_peer, label.source_device), If(is_peer, label.target_device), node,
                        operation.copies});
  } else {
    tables_.memsets.Add({operation.start, operation.end, label.device, label.context, label.stream,
                         correlation, GlobalPid(), operation.bytes, node,
                         MemoryKind(label.target_memory)});
  }
}

std::map<DeviceId, Device> ProcessRows::Finish() {
  for (const auto& [node, runs] : graph_nodes_) AddNode(node, runs);
  const Process& process = context_.trace.process;
  const TrackNames& names = context_.names;
  tables_.processes.Add(
      {GlobalPid(), pid_, names.process.Empty() ? process.program : names.process.View()});
  const bool is_described = !context_.trace.process_is_guessed;
  tables_.origins.Add({GlobalPid(), process.rank, process.host, process.pid,
                       If(is_described, process.parent_pid), If(is_described, process.command),
                       context_.trace.Ended(), process.token});

  std::map<Tid, Name> threads = names.thread_aliases;
  threads.insert(names.threads.begin(), names.threads.end());
  for (const auto& [tid, name] : threads) tables_.threads.Add({StringId(name), GlobalTid(tid)});

  for (const auto& [stream, context] : stream_contexts_) {
    const auto name = names.streams.find(stream);
    tables_.streams.Add(
        {stream, pid_, context, name == names.streams.end() ? Value() : TextOf(name->second)});
  }
  for (const auto& [number, label] : names.device_labels) {
    devices_[number] = {label->name, label->uuid};
  }
  for (const auto& [number, device] : devices_) {
    tables_.devices.Add({number, number, pid_, TextOf(device.uuid), TextOf(device.name)});
  }
  return devices_;
}

}  // namespace gpuprof::sqlite
