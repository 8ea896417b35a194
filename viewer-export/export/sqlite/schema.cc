#include "viewer-export/export/sqlite/schema.h"

#include <fmt/core.h>

namespace gpuprof::sqlite {
namespace {

struct Enumerator {
  int id;
  std::string_view name, label;
};

void AddEnum(Database& database, std::string_view table, std::string_view prefix,
             std::initializer_list<Enumerator> values) {
  database.Execute(
      fmt::format("CREATE TABLE ENUM_{} (id INTEGER PRIMARY KEY, name TEXT, label TEXT)", table));
  for (const auto& [id, name, label] : values) {
    database.Execute(fmt::format("INSERT INTO ENUM_{} VALUES ({}, '{}{}', '{}')", table, id, prefix,
                                 name, label));
  }
}

}  // namespace

int CopyKind(format::Direction direction) {
  // clang-format off
  switch (direction) {
    case format::Direction::kHostToDevice: return 1;
    case format::Direction::kDeviceToHost: return 2;
    case format::Direction::kDeviceToDevice: return 8;
    case format::Direction::kHostToHost: return 9;
    case format::Direction::kPeerToPeer: return 10;
    default: return 0;
  }
  // clang-format on
}

int MemoryKind(format::Memory memory) {
  // clang-format off
  switch (memory) {
    case format::Memory::kPageable: return 0;
    case format::Memory::kPinned: return 1;
    case format::Memory::kDevice: return 2;
    case format::Memory::kArray: return 3;
    case format::Memory::kManaged: return 4;
    default: return 7;
  }
  // clang-format on
}

// Each enumeration has only the values that we write.
Schema::Schema(Database& target) : database(target) {
  using format::Direction, format::Memory;
  AddEnum(database, "CUDA_MEMCPY_OPER", "CUDA_MEMCPY_KIND_",
          {{CopyKind(Direction::kUnknown), "UNKNOWN", "Unknown"},
           {CopyKind(Direction::kHostToDevice), "HTOD", "Host-to-Device"},
           {CopyKind(Direction::kDeviceToHost), "DTOH", "Device-to-Host"},
           {CopyKind(Direction::kDeviceToDevice), "DTOD", "Device-to-Device"},
           {CopyKind(Direction::kHostToHost), "HTOH", "Host-to-Host"},
           {CopyKind(Direction::kPeerToPeer), "PTOP", "Peer-to-Peer"}});
  AddEnum(database, "CUDA_MEM_KIND", "CUDA_MEMOPR_MEMORY_KIND_",
          {{MemoryKind(Memory::kPageable), "PAGEABLE", "Pageable"},
           {MemoryKind(Memory::kPinned), "PINNED", "Pinned"},
           {MemoryKind(Memory::kDevice), "DEVICE", "Device"},
           {MemoryKind(Memory::kArray), "ARRAY", "Array"},
           {MemoryKind(Memory::kManaged), "MANAGED", "Managed"},
           {MemoryKind(Memory::kUnknown), "UNKNOWN", "Unknown"}});
  AddEnum(
      database, "CUDA_DEV_MEM_EVENT_OPER", "CUDA_DEV_MEM_EVENT_OPR_",
      {{kAllocation, "ALLOCATION", "Allocation"}, {kDeallocation, "DEALLOCATION", "Deallocation"}});
  AddEnum(database, "NSYS_EVENT_CLASS", "TRACE_PROCESS_EVENT_",
          {{kCudaRuntimeClass, "CUDA_RUNTIME", "CUDA runtime"},
           {kCudaDriverClass, "CUDA_DRIVER", "CUDA driver"},
           {kOsRuntimeClass, "OS_RUNTIME", "OSRT runtime"}});
  AddEnum(database, "NSYS_EVENT_TYPE", "Nvtx",
          {{kCategoryName, "Category", "NvtxCategory"},
           {kMark, "Mark", "NvtxMark"},
           {kPushPopRange, "PushPopRange", "NvtxPushPopRange"},
           {kStartEndRange, "StartEndRange", "NvtxStartEndRange"},
           {kDomainName, "DomainCreate", "NvtxDomainCreate"}});
  AddEnum(database, "SAMPLING_THREAD_STATE", "", {{kThreadRunning, "Running", "Running"}});
  AddEnum(database, "DIAGNOSTIC_SEVERITY_LEVEL", "", {{kWarning, "Warning", "Warning"}});
  AddEnum(database, "DIAGNOSTIC_SOURCE_TYPE", "", {{kFromAnalysis, "Analysis", "Analysis"}});
  AddEnum(database, "DIAGNOSTIC_TIMESTAMP_SOURCE", "",
          {{kUnknownTimestamp, "UnknownTimestamp", "Unknown timestamp"}});
}

}  // namespace gpuprof::sqlite
