// The record types used here are those of CUPTI 12.0. Later versions only add fields at the end, so
// records are never copied or stepped over by size.
#include "inject/cuda/gpu_records.h"

#include <climits>

namespace gpuprof::cuda {
namespace {

using format::Direction;
using format::Loss;
using format::Memory;

Direction DirectionOf(uint8_t kind) {
  switch (kind) {
    case CUPTI_ACTIVITY_MEMCPY_KIND_HTOD:
    case CUPTI_ACTIVITY_MEMCPY_KIND_HTOA:
      return Direction::kHostToDevice;
    case CUPTI_ACTIVITY_MEMCPY_KIND_DTOH:
    case CUPTI_ACTIVITY_MEMCPY_KIND_ATOH:
      return Direction::kDeviceToHost;
    case CUPTI_ACTIVITY_MEMCPY_KIND_DTOD:
    case CUPTI_ACTIVITY_MEMCPY_KIND_ATOA:
    case CUPTI_ACTIVITY_MEMCPY_KIND_ATOD:
    case CUPTI_ACTIVITY_MEMCPY_KIND_DTOA:
      return Direction::kDeviceToDevice;
    case CUPTI_ACTIVITY_MEMCPY_KIND_HTOH:
      return Direction::kHostToHost;
    case CUPTI_ACTIVITY_MEMCPY_KIND_PTOP:
      return Direction::kPeerToPeer;
    default:
      return Direction::kUnknown;
  }
}

Memory MemoryOf(uint16_t kind) {
  switch (kind) {
    case CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE:
      return Memory::kPageable;
    case CUPTI_ACTIVITY_MEMORY_KIND_PINNED:
      return Memory::kPinned;
    case CUPTI_ACTIVITY_MEMORY_KIND_DEVICE:
    case CUPTI_ACTIVITY_MEMORY_KIND_DEVICE_STATIC:
      return Memory::kDevice;
    case CUPTI_ACTIVITY_MEMORY_KIND_ARRAY:
      return Memory::kArray;
    case CUPTI_ACTIVITY_MEMORY_KIND_MANAGED:
    case CUPTI_ACTIVITY_MEMORY_KIND_MANAGED_STATIC:
      return Memory::kManaged;
    default:
      return Memory::kUnknown;
  }
}

template <typename Copy>
void DescribeCopy(PendingEvent& event, const Copy& copy) {
  event.attributes.AddNumber(LabelTag::kDirection, DirectionOf(copy.copyKind));
  event.attributes.AddNumber(LabelTag::kSourceMemory, MemoryOf(copy.srcKind));
  event.attributes.AddNumber(LabelTag::kTargetMemory, MemoryOf(copy.dstKind));
  event.Set(Field::kBytes, copy.bytes);
}

void AddUnsigned(PendingEvent& event, LabelTag tag, uint32_t value) {
  if (value != 0) event.attributes.AddNumber(tag, value);
}

format::StreamType StreamTypeOf(uint32_t flags) {
  switch (flags & CUPTI_ACTIVITY_STREAM_CREATE_MASK) {
    case CUPTI_ACTIVITY_STREAM_CREATE_FLAG_DEFAULT:
      return format::StreamType::kBlocking;
    case CUPTI_ACTIVITY_STREAM_CREATE_FLAG_NON_BLOCKING:
      return format::StreamType::kNonBlocking;
    case CUPTI_ACTIVITY_STREAM_CREATE_FLAG_NULL:
      return format::StreamType::kLegacy;
    default:
      return format::StreamType::kUnknown;
  }
}

// The UUID as nvidia-smi prints it, or "" if CUPTI has left it out.
std::string UuidText(const CUuuid& uuid) {
  if (std::ranges::all_of(uuid.bytes, [](char byte) { return byte == 0; })) return "";
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string text = "GPU";
  for (size_t i = 0; i < sizeof uuid.bytes; ++i) {
    if (i == 0 || i == 4 || i == 6 || i == 8 || i == 10) text += '-';
    const auto byte = static_cast<uint8_t>(uuid.bytes[i]);
    text += kDigits[byte >> 4];
    text += kDigits[byte & 15];
  }
  return text;
}

}  // namespace

std::span<const GpuRecords::NamedKind> GpuRecords::Kinds() const {
  // The last kind, if it is enabled, takes the place of the records of a graph's nodes.
  static constexpr NamedKind kKinds[] = {
      {CUPTI_ACTIVITY_KIND_DEVICE, "devices"}, {CUPTI_ACTIVITY_KIND_CONTEXT, "contexts"},
      {CUPTI_ACTIVITY_KIND_STREAM, "streams"}, {CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, "kernels"},
      {CUPTI_ACTIVITY_KIND_MEMCPY, "copies"},  {CUPTI_ACTIVITY_KIND_MEMCPY2, "copies between GPUs"},
      {CUPTI_ACTIVITY_KIND_MEMSET, "memsets"}, {CUPTI_ACTIVITY_KIND_GRAPH_TRACE, "whole graphs"}};
  return std::span(kKinds).first(std::size(kKinds) - (whole_graphs_ ? 0 : 1));
}

void GpuRecords::ObserveClocks() {
  const ClockOffset reading = CompareClocks(MonotonicNs, [&] {
    uint64_t timestamp = 0;
    cupti_.GetTimestamp(&timestamp);
    return timestamp;
  });
  observed_at_ = reading.time;
  // A larger step leaves no doubt about which side of it a timestamp is on.
  if (const uint64_t step = gpu_clock_.Observe(reading); step > 100'000 && step < kSecond) {
    StoreRemark(
        {"the system clock was stepped by under a second; GPU operations that ran within "
         "0.1 s of that moment may be off by the size of the step"});
  }
  AddClockPair(tick_clock_);
}

void GpuRecords::Read(BufferPool::Filled filled) {
  CUpti_Activity* record = nullptr;
  CUptiResult result = CUPTI_ERROR_MAX_LIMIT_REACHED;
  while (filled.size > 0 && (result = cupti_.ActivityGetNextRecord(filled.buffer, filled.size,
                                                                   &record)) == CUPTI_SUCCESS) {
    ReadRecord(*record);
  }
  if (result == CUPTI_ERROR_MAX_LIMIT_REACHED) return;
  // The walk also stops at a record that is incomplete, as a forced flush leaves unfinished work.
  if (filled.forced && result == CUPTI_ERROR_INVALID_KIND) {
    has_gaps = true;
    if (window_end == kNever || highest_id_ < log_.LastLaunch()) CountLoss(Loss::kGpuUntimed);
    return;
  }
  CountLoss(Loss::kGpuBuffersUnread);
  Notice(
      {"GPU operations are missing: CUPTI could not read one of its own records, which hides the "
       "rest of a buffer of up to 256"});
}

void GpuRecords::ReadRecord(const CUpti_Activity& record) {
  switch (record.kind) {
    case CUPTI_ACTIVITY_KIND_KERNEL:
    case CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL:
      return ReadKernel(reinterpret_cast<const CUpti_ActivityKernel9&>(record));
    case CUPTI_ACTIVITY_KIND_MEMCPY:
      return ReadCopy(reinterpret_cast<const CUpti_ActivityMemcpy5&>(record));
    case CUPTI_ACTIVITY_KIND_MEMCPY2:
      return ReadPeerCopy(reinterpret_cast<const CUpti_ActivityMemcpyPtoP4&>(record));
    case CUPTI_ACTIVITY_KIND_MEMSET:
      return ReadSet(reinterpret_cast<const CUpti_ActivityMemset4&>(record));
    case CUPTI_ACTIVITY_KIND_GRAPH_TRACE:
      return ReadGraphRun(reinterpret_cast<const CUpti_ActivityGraphTrace&>(record));
    case CUPTI_ACTIVITY_KIND_CONTEXT:
      return ReadContext(reinterpret_cast<const CUpti_ActivityContext&>(record));
    case CUPTI_ACTIVITY_KIND_STREAM:
      return ReadStream(reinterpret_cast<const CUpti_ActivityStream&>(record));
    case CUPTI_ACTIVITY_KIND_DEVICE:
      return ReadDevice(reinterpret_cast<const CUpti_ActivityDevice4&>(record));
    default:
      return;  // Another client of CUPTI's has enabled it.
  }
}

template <typename Record>
void GpuRecords::EmitOperation(PendingEvent& event, const Record& record) {
  const uint64_t id = log_.Widen(record.correlationId);
  if (id > highest_id_) highest_id_.store(id, std::memory_order_relaxed);
  Interval time{1, 0};
  if (record.start != 0 && record.end != 0) {
    const auto launch = log_.LaunchTicks(id);
    const uint64_t earliest = launch ? tick_clock_.SegmentAt(*launch).ToNs(*launch) : 0;
    time = gpu_clock_.Convert({record.start, record.end}, {earliest, observed_at_});
  }
  CaptureLog* captures = log_.Captures();
  const bool launched_outside = captures != nullptr && !captures->HoldsCall(id);
  if (time.end < time.start) {
    // Work that was launched outside the window is no loss.
    const bool outside = launched_outside || (window_end != kNever && id > log_.LastLaunch());
    if (!outside) CountLoss(Loss::kGpuUntimed);
    return;
  }
  if (time.start > window_end) return;
  // Earlier work that runs during a capture is kept, or the GPU would seem idle.
  if (launched_outside && !captures->OverlapsTime(time.start, time.end)) return;

  AddUnsigned(event, LabelTag::kDevice, record.deviceId);
  AddUnsigned(event, LabelTag::kContext, record.contextId);
  event.attributes.AddNumber(LabelTag::kStream, record.streamId);
  event.Set(Field::kId, id);
  event.Set(Field::kDuration, time.end - time.start);
  if constexpr (requires { record.graphNodeId; }) {
    if (record.graphNodeId != 0) event.Set(Field::kGraphNode, record.graphNodeId);
  }
  channel_.Emit(event, time.start);
}

void GpuRecords::ReadKernel(const CUpti_ActivityKernel9& kernel) {
  PendingEvent event(Kind::kKernel);
  if (kernel.name != nullptr) event.SetName(kernel.name);
  AddUnsigned(event, LabelTag::kGridX, kernel.gridX);
  AddUnsigned(event, LabelTag::kGridY, kernel.gridY);
  AddUnsigned(event, LabelTag::kGridZ, kernel.gridZ);
  AddUnsigned(event, LabelTag::kBlockX, kernel.blockX);
  AddUnsigned(event, LabelTag::kBlockY, kernel.blockY);
  AddUnsigned(event, LabelTag::kBlockZ, kernel.blockZ);
  AddUnsigned(event, LabelTag::kRegisters, kernel.registersPerThread);
  AddUnsigned(event, LabelTag::kStaticSharedBytes, kernel.staticSharedMemory);
  AddUnsigned(event, LabelTag::kDynamicSharedBytes, kernel.dynamicSharedMemory);
  EmitOperation(event, kernel);
}

void GpuRecords::ReadCopy(const CUpti_ActivityMemcpy5& copy) {
  PendingEvent event(Kind::kMemcpy);
  DescribeCopy(event, copy);
  constexpr uint32_t kCuda12_8 = 26;
  if (cupti_.version >= kCuda12_8) {
    const uint64_t count = reinterpret_cast<const CUpti_ActivityMemcpy6&>(copy).copyCount;
    if (count > 1) event.Set(Field::kCount, count);
  }
  EmitOperation(event, copy);
}

void GpuRecords::ReadPeerCopy(const CUpti_ActivityMemcpyPtoP4& copy) {
  PendingEvent event(Kind::kMemcpy);
  DescribeCopy(event, copy);
  AddUnsigned(event, LabelTag::kSourceDevice, copy.srcDeviceId);
  AddUnsigned(event, LabelTag::kTargetDevice, copy.dstDeviceId);
  EmitOperation(event, copy);
}

void GpuRecords::ReadSet(const CUpti_ActivityMemset4& set) {
  PendingEvent event(Kind::kMemset);
  event.attributes.AddNumber(LabelTag::kTargetMemory, MemoryOf(set.memoryKind));
  event.Set(Field::kBytes, set.bytes);
  EmitOperation(event, set);
}

void GpuRecords::ReadGraphRun(const CUpti_ActivityGraphTrace& run) {
  PendingEvent event(Kind::kGraphRun);
  event.SetName("[graph]");
  // A graph whose first node runs on the host names no device, so it goes where its stream is.
  CUpti_ActivityGraphTrace placed = run;
  if (run.deviceId == INT_MAX || run.contextId == INT_MAX) {
    placed.contextId = context_of_stream_[run.streamId];
    placed.deviceId = device_of_context_[placed.contextId];
  }
  EmitOperation(event, placed);
}

void GpuRecords::ReadContext(const CUpti_ActivityContext& context) {
  device_of_context_[context.contextId] = context.deviceId;
  DefineStream(context.nullStreamId, context.contextId, format::StreamType::kLegacy);
}

void GpuRecords::ReadStream(const CUpti_ActivityStream& stream) {
  DefineStream(stream.streamId, stream.contextId, StreamTypeOf(stream.flag));
}

void GpuRecords::DefineStream(uint32_t stream, uint32_t context, format::StreamType type) {
  if (whole_graphs_) context_of_stream_[stream] = context;
  PendingEvent event(Kind::kStream);
  event.Define();
  event.Set(DefinitionField::kKey, stream);
  AddUnsigned(event, LabelTag::kContext, context);
  event.attributes.AddNumber(LabelTag::kStream, stream);
  event.attributes.AddNumber(LabelTag::kStreamType, type);
  channel_.Emit(event, Ticks());
}

void GpuRecords::ReadDevice(const CUpti_ActivityDevice4& device) {
  // CUPTI also lists the devices that CUDA_VISIBLE_DEVICES hides, whose ids mean nothing to CUDA.
  if (device.isCudaVisible == 0) return;
  PendingEvent event(Kind::kDevice);
  event.Define();
  event.Set(DefinitionField::kKey, device.id);
  if (device.name != nullptr) event.SetName(device.name);
  event.attributes.AddNumber(LabelTag::kDevice, device.id);
  event.attributes.AddNumber(LabelTag::kMemoryBytes, device.globalMemorySize);
  AddUnsigned(event, LabelTag::kMultiprocessors, device.numMultiprocessors);
  AddUnsigned(event, LabelTag::kComputeMajor, device.computeCapabilityMajor);
  AddUnsigned(event, LabelTag::kComputeMinor, device.computeCapabilityMinor);
  if (const std::string uuid = UuidText(device.uuid); !uuid.empty()) {
    event.attributes.AddShortText(LabelTag::kUuid, uuid);
  }
  if (device.isMigEnabled != 0 && device.gpuInstanceId != UINT32_MAX) {
    event.attributes.AddNumber(LabelTag::kGpuInstance, device.gpuInstanceId);
    event.attributes.AddNumber(LabelTag::kComputeInstance, device.computeInstanceId);
  }
  channel_.Emit(event, Ticks());
}

}  // namespace gpuprof::cuda
