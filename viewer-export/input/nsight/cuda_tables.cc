// Nsight's tables of CUDA's calls, of the GPU's work, and of what orders and names that.
#include <algorithm>

#include "viewer-export/input/foreign/calls.h"
#include "viewer-export/input/nsight/session.h"
#include "viewer-export/model/cuda_calls.h"

namespace gpuprof::foreign {
namespace {

using format::Direction;
using format::Field;
using format::Kind;
using format::Memory;
using format::SyncField;

// By CUPTI's kind of copy, which Nsight extends with three migrations. An array is device memory.
constexpr Direction kDirections[] = {
    Direction::kUnknown,        Direction::kHostToDevice,   Direction::kDeviceToHost,
    Direction::kHostToDevice,   Direction::kDeviceToHost,   Direction::kDeviceToDevice,
    Direction::kDeviceToDevice, Direction::kDeviceToDevice, Direction::kDeviceToDevice,
    Direction::kHostToHost,     Direction::kPeerToPeer,     Direction::kHostToDevice,
    Direction::kDeviceToHost,   Direction::kDeviceToDevice};
constexpr uint64_t kFirstMigration = 11;

std::optional<int64_t> IdIn(const TableRow& row, const char* column) {
  const std::optional<int64_t> id = row.Find(column);
  return id == UINT32_MAX ? std::nullopt : id;
}

Label PlaceOf(const TableRow& row) {
  Label label{.device = static_cast<DeviceId>(row["deviceId"]),
              .context = static_cast<uint32_t>(row["contextId"])};
  if (const auto stream = IdIn(row, "streamId")) label.stream = static_cast<StreamId>(*stream);
  return label;
}

class CudaReader {
 public:
  explicit CudaReader(Session& session) : session_(session), recording_(session.recording) {}

  void Read() {
    ReadCalls();
    ReadKernels();
    ReadCopies();
    ReadSynchronisations();
    if (!session_.is_ours) ReadAllocations();
    ReadDevices();
    ReadStreams();
  }

 private:
  void ReadCalls() {
    std::map<std::pair<Name, bool>, LabelRef> labels;
    session_.ForEachEvent("CUPTI_ACTIVITY_KIND_RUNTIME", [&](const TableRow& row, Item& item) {
      constexpr int64_t kDriverClass = 1;
      const Name name = session_.String(row, "nameId");
      const bool is_driver = row["eventClass"] == kDriverClass;
      LabelRef& label = labels[{name, is_driver}];
      if (label == LabelRef::kNone) label = recording_.Intern(GpuCallLabel(name.View(), is_driver));
      if (recording_[label].role == format::Role::kWait && !cuda::BlocksHost(recording_[label])) {
        with_waiting_calls_.insert(item.process);
      }
      item.kind = Kind::kCallBegin;
      item.label = label;
      item.stack = session_.Chain("CUDA_CALLCHAINS", row["callchainId"]);
      recording_.Add(
          item.Set(Field::kId, row["correlationId"]).Set(Field::kResult, row["returnValue"]));
    });
  }

  void AddOperation(const TableRow& row, Item& item, Kind kind, const Label& label) {
    item.kind = kind;
    item.label = recording_.Intern(label);
    item.Set(Field::kId, row["correlationId"]).SetIf(Field::kBytes, row.Find("bytes"));
    if (const int64_t node = row["graphNodeId"]) item.Set(Field::kGraphNode, node);
    recording_.Add(item);
  }

  void ReadKernels() {
    session_.ForEachEvent("CUPTI_ACTIVITY_KIND_KERNEL", [&](const TableRow& row, Item& item) {
      const auto size = [&](const char* column) { return static_cast<uint32_t>(row[column]); };
      Label label = PlaceOf(row);
      // With our own demangler, a kernel has the same name whichever tool recorded it.
      for (const char* column : {"mangledName", "demangledName", "shortName"}) {
        if (label.name.Empty()) label.name = session_.String(row, column);
      }
      label.grid = {size("gridX"), size("gridY"), size("gridZ")};
      label.block = {size("blockX"), size("blockY"), size("blockZ")};
      label.registers = size("registersPerThread");
      label.static_shared_bytes = size("staticSharedMemory");
      label.dynamic_shared_bytes = size("dynamicSharedMemory");
      AddOperation(row, item, Kind::kKernel, label);
    });
    session_.ForEachEvent("CUPTI_ACTIVITY_KIND_GRAPH_TRACE", [&](const TableRow& row, Item& item) {
      Label label = PlaceOf(row);
      label.name = Name("[graph]");
      AddOperation(row, item, Kind::kGraphRun, label);
    });
  }

  void ReadCopies() {
    session_.ForEachEvent("CUPTI_ACTIVITY_KIND_MEMCPY", [&](const TableRow& row, Item& item) {
      Label label = PlaceOf(row);
      const uint64_t kind = row["copyKind"];
      const bool is_migration = kind >= kFirstMigration && kind < std::size(kDirections);
      label.direction = kDirections[kind < std::size(kDirections) ? kind : 0];
      label.source_memory = is_migration ? Memory::kManaged : MemoryKindOf(row.Find("srcKind"));
      label.target_memory = is_migration ? Memory::kManaged : MemoryKindOf(row.Find("dstKind"));
      if (label.direction == Direction::kPeerToPeer) {
        label.source_device = static_cast<DeviceId>(row["srcDeviceId"]);
        label.target_device = static_cast<DeviceId>(row["dstDeviceId"]);
      }
      if (row["copyCount"] > 1) item.Set(Field::kCount, row["copyCount"]);
      AddOperation(row, item, Kind::kMemcpy, label);
    });
    session_.ForEachEvent("CUPTI_ACTIVITY_KIND_MEMSET", [&](const TableRow& row, Item& item) {
      Label label = PlaceOf(row);
      label.target_memory = MemoryKindOf(row.Find("memKind"));
      AddOperation(row, item, Kind::kMemset, label);
    });
  }

  // Its id places it among the calls, so any time within its process's will do.
  void AddSynchronisation(const TableRow& row, Kind kind) {
    const auto process = session_.FindProcess(Session::PidOf(row["globalPid"]));
    if (!process || recording_[*process].first > recording_[*process].last) return;
    const int64_t time = std::clamp(session_.TimeOf(row.Find("start").value_or(row["timestamp"])),
                                    recording_[*process].first, recording_[*process].last);
    Item item{time, time, *process};
    item.kind = kind;
    item.label = recording_.Intern(PlaceOf(row));
    item.Set(SyncField::kCall, row["correlationId"]);
    if (const auto event = IdIn(row, "eventId")) item.Set(SyncField::kEvent, *event + 1ULL);
    if (kind == Kind::kStreamWaitsForEvent) with_recorded_waits_.insert(*process);
    recording_.Add(item);
  }

  void ReadSynchronisations() {
    session_.ForEach("CUPTI_ACTIVITY_KIND_CUDA_EVENT",
                     [&](const TableRow& row) { AddSynchronisation(row, Kind::kEventRecord); });
    session_.ForEach("CUPTI_ACTIVITY_KIND_SYNCHRONIZATION", [&](const TableRow& row) {
      constexpr Kind kKinds[] = {Kind::kThreadWaitedForEvent, Kind::kStreamWaitsForEvent,
                                 Kind::kThreadWaitedForStream, Kind::kThreadWaitedForContext};
      const uint64_t index = row["syncType"] - 1ULL;
      if (index < std::size(kKinds)) AddSynchronisation(row, kKinds[index]);
    });
  }

  void ReadAllocations() {
    session_.ForEachEvent("CUDA_GPU_MEMORY_USAGE_EVENTS", [&](const TableRow& row, Item& item) {
      item.kind = row["memoryOperationType"] == 0 ? Kind::kCudaAllocate : Kind::kCudaFree;
      item.label = recording_.Intern({.device = static_cast<DeviceId>(row["deviceId"]),
                                      .target_memory = MemoryKindOf(row.Find("memKind"))});
      item.Set(Field::kAddress, row["address"]).Set(Field::kBytes, row["bytes"]);
      recording_[item.process].inside_calls.emplace(
          static_cast<CorrelationId>(row["correlationId"]), item);
    });
  }

  // A process may number the GPUs in its own way. Without that numbering, a UUID may be another's.
  void ReadDevices() {
    std::map<int64_t, Label> gpus;
    const auto uuid_in = [](const TableRow& row) {
      const std::string_view uuid = row.Bytes("uuid");
      const bool is_bare = !uuid.empty() && !uuid.starts_with("GPU-") && !uuid.starts_with("MIG-");
      return uuid.find_first_not_of("0-") == uuid.npos
                 ? Name()
                 : Name((is_bare ? "GPU-" : "") + std::string(uuid));
    };
    session_.ForEach("TARGET_INFO_GPU", [&](const TableRow& row) {
      gpus[row["id"]] = {.name = Name(row.Bytes("name")), .uuid = uuid_in(row)};
    });
    std::map<std::pair<uint32_t, DeviceId>, Label> numbered;
    session_.ForEach("TARGET_INFO_CUDA_DEVICE", [&](const TableRow& row) {
      const auto process = session_.FindProcess(row["pid"]);
      if (!process) return;
      Label& gpu = numbered[{*process, static_cast<DeviceId>(row["cudaId"])}] = gpus[row["gpuId"]];
      if (!uuid_in(row).Empty() || session_.is_ours) gpu.uuid = uuid_in(row);
      if (!row.Bytes("deviceName").empty()) gpu.name = Name(row.Bytes("deviceName"));
    });
    std::map<DeviceId, Name> aliases;
    session_.ForEach("TARGET_INFO_NVTX_CUDA_DEVICE", [&](const TableRow& row) {
      aliases[static_cast<DeviceId>(row["deviceId"])] = Name(row.Bytes("name"));
    });
    for (uint32_t process = 0; process < recording_.ProcessCount(); ++process) {
      for (const DeviceId device : recording_[process].devices) {
        Label gpu = numbered.try_emplace({process, device}, Label{.name = gpus[Raw(device)].name})
                        .first->second;
        gpu.device = device;
        recording_.Define(process, Kind::kDevice, gpu);
        if (!aliases.contains(device)) continue;
        recording_.Define(process, Kind::kDeviceAlias, {.name = aliases[device], .device = device});
      }
    }
  }

  void ReadStreams() {
    const auto define = [&](const TableRow& row, Kind kind, Label label, const char* stream) {
      const auto process = session_.FindProcess(row["processId"]);
      if (!process || !IdIn(row, stream)) return;
      // A stream's type says that all its waits are known, which is not so without their records.
      const bool lacks_waits =
          with_waiting_calls_.contains(*process) && !with_recorded_waits_.contains(*process);
      label.context = row["contextId"];
      label.stream = static_cast<StreamId>(row[stream]);
      if (kind != Kind::kStream || !lacks_waits) recording_.Define(*process, kind, label);
    };
    const auto name = [&](const TableRow& row, const char* column) {
      if (!row.Bytes(column).empty())
        define(row, Kind::kStreamName, {.name = Name(row.Bytes(column))}, "streamId");
    };
    session_.ForEach("TARGET_INFO_CUDA_STREAM", [&](const TableRow& row) {
      // Nsight's flags are our own numbers for the types.
      if (const int64_t flag = row["flag"]; flag > 0 && flag <= Raw(format::StreamType::kLegacy)) {
        define(row, Kind::kStream, {.stream_type = static_cast<format::StreamType>(flag)},
               "streamId");
      }
      name(row, "streamName");
    });
    session_.ForEach("TARGET_INFO_CUDA_CONTEXT_INFO", [&](const TableRow& row) {
      define(row, Kind::kStream, {.stream_type = format::StreamType::kLegacy}, "nullStreamId");
    });
    session_.ForEach("TARGET_INFO_NVTX_CUDA_STREAM",
                     [&](const TableRow& row) { name(row, "name"); });
  }

  Session& session_;
  Recording& recording_;
  std::set<uint32_t> with_waiting_calls_, with_recorded_waits_;  // Processes.
};

}  // namespace

Memory MemoryKindOf(std::optional<int64_t> kind) {
  // The last two are a module's static variables.
  constexpr Memory kKinds[] = {Memory::kPageable, Memory::kPinned, Memory::kDevice, Memory::kArray,
                               Memory::kManaged,  Memory::kDevice, Memory::kManaged};
  const uint64_t index = kind.value_or(-1);
  return index < std::size(kKinds) ? kKinds[index] : Memory::kUnknown;
}

void ReadCuda(Session& session) { CudaReader(session).Read(); }

}  // namespace gpuprof::foreign
