// Reads back the tables and columns that export/sqlite/ adds to Nsight's.
// docs/reference/exports.md lists them.
#include <charconv>

#include "viewer-export/input/foreign/calls.h"
#include "viewer-export/input/foreign/our_exports.h"
#include "viewer-export/input/nsight/session.h"

namespace gpuprof::foreign {
namespace {

using format::Api;
using format::Field;
using format::Kind;

constexpr const char* kOurChains = "GPUPROF_CALLCHAINS";

// From the text of a MemoryLocation, such as "GPU 1 tensors" or "device 3:0 tensors".
Label LabelOfLocation(std::string_view text) {
  const auto number_after = [&](char mark) {
    uint32_t number = 0;
    std::from_chars(text.begin() + (text.find(mark) + 1), text.end(), number);
    return number;
  };
  if (text.starts_with("device "))
    return {.device = DeviceId{number_after(':')}, .device_type = number_after(' ')};
  const bool is_gpu = text.starts_with("GPU ");
  Label label{.device = DeviceId{is_gpu ? number_after(' ') : 0}};
  if (text.ends_with("tensors")) {
    label.device_type = is_gpu ? 1 : 0;
  } else {
    using enum format::Memory;
    label.target_memory = is_gpu                  ? kDevice
                          : text == "host pinned" ? kPinned
                          : text == "managed"     ? kManaged
                                                  : kUnknown;
  }
  return label;
}

void ReadCallsOfOurs(Session& session) {
  Recording& recording = session.recording;
  const auto read = [&](const char* table, Api api, Kind kind, const char* name) {
    session.ForEachEvent(table, [&](const TableRow& row, Item& item) {
      const Name text = session.String(row, name);
      const bool is_blocked = api == Api::kPause && text.View() == "[blocked]";
      item.kind = kind;
      item.label = recording.Intern(
          api == Api::kCudaRuntime ? GpuCallLabel(text.View(), false)
                                   : Label{.name = text, .api = is_blocked ? Api::kBlocked : api});
      item.stack = session.CallersIn(kOurChains, row["callchainId"]);
      if (kind == Kind::kPolls) MakePolls(item, row["polls"], row["inCallsNs"]);
      recording.Add(item);
    });
  };
  for (const char* table :
       {"MPI_P2P_EVENTS", "MPI_COLLECTIVES_EVENTS", "MPI_START_WAIT_EVENTS", "MPI_OTHER_EVENTS"}) {
    read(table, Api::kMpi, Kind::kCallBegin, "textId");
  }
  read("GPUPROF_MPI_POLLS", Api::kMpi, Kind::kPolls, "textId");
  read("GPUPROF_CUDA_POLLS", Api::kCudaRuntime, Kind::kPolls, "nameId");
  read("GPUPROF_WAITS", Api::kPause, Kind::kOsCall, "nameId");
  session.ForEachEvent("GPUPROF_MPI_TRANSFERS", [&](const TableRow& row, Item& call) {
    AddExportedTransfer({.call = session.String(row, "textId").View(),
                         .kind = row.Bytes("kind"),
                         .starts = row["isStart"] != 0,
                         .communicator = static_cast<CommunicatorId>(row["commUid"]),
                         .bytes = row.Find("size"),
                         .peer = row.Find("remoteRank"),
                         .tag = row.Find("tag"),
                         .number = row.Find("number")},
                        call, recording);
  });
}

// The export has no addresses, so each block gets one of its own.
void ReadAllocationsOfOurs(Session& session) {
  Recording& recording = session.recording;
  uint64_t address = 0;
  session.ForEach(
      "CUDA_GPU_MEMORY_USAGE_EVENTS", [](const TableRow& /*row*/) {},
      "LIMIT 0");  // It repeats these.
  session.ForEachEvent("GPUPROF_ALLOCATIONS", [&](const TableRow& row, Item& item) {
    const bool is_tensor = row.Bytes("location").ends_with("tensors");
    item.label = recording.Intern(LabelOfLocation(row.Bytes("location")));
    item.Set(Field::kAddress, ++address).Set(Field::kBytes, row["bytes"]);
    if (!is_tensor) item.tid = {};  // Or it would be taken for the thread's latest call's.
    Item free = item;
    free.start = std::exchange(item.end, item.start);
    free.kind = is_tensor ? Kind::kTensorFree : Kind::kCudaFree;
    item.kind = is_tensor ? Kind::kTensorAllocate : Kind::kCudaAllocate;
    item.stack = is_tensor ? session.Chain(kOurChains, row["callchainId"])
                           : session.CallersIn(kOurChains, row["callchainId"]);
    recording.Add(item);
    if (row["neverEnded"] == 0) recording.Add(free);
  });
}

}  // namespace

void ReadOurTables(Session& session) {
  Recording& recording = session.recording;
  ReadCallsOfOurs(session);
  ReadAllocationsOfOurs(session);
  // An operator's row follows those inside it, which matters where their times are equal.
  session.ForEachEvent(
      "GPUPROF_OPERATORS",
      [&](const TableRow& row, Item& item) {
        item.kind = Kind::kOperatorBegin;
        item.label = recording.Intern({.name = session.String(row, "nameId"),
                                       .scope = format::Scope::kOperator,
                                       .input_shapes = Name(row.Bytes("inputShapes"))});
        item.stack = session.Chain(kOurChains, row["callchainId"]);
        recording.Add(item);
      },
      "ORDER BY rowid DESC");
  session.ForEachEvent("GPUPROF_UNSAMPLED", [&](const TableRow& row, Item& item) {
    item.kind = Kind::kSample;
    recording.Add(item.Set(Field::kUnsampled, row["unsampledNs"]));
  });
  session.ForEach("GPUPROF_PROCESSES", [&](const TableRow& row) {
    Process& process = recording[session.ProcessOf(row["globalPid"])].process;
    process.rank = static_cast<Rank>(row["rank"]);
    process.host = row.Bytes("host");
    process.pid = static_cast<Pid>(row["realPid"]);
    process.parent_pid = static_cast<Pid>(row["parentPid"]);
    process.command = row.Bytes("command");
    process.token = row["token"];
  });
  IdentifyExportedProcesses(recording, session.Setting("GPUPROF_RUN"));
}

}  // namespace gpuprof::foreign
