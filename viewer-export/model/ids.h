#pragma once

#include <cstdint>

#include "collector/format/schema.h"
#include "viewer-export/base/rank.h"
#include "viewer-export/base/strong_type.h"

namespace gpuprof {

// As Linux numbers them on the process's host.
enum class Pid : uint32_t {};
enum class Tid : uint32_t {};

// Numbers the threads of one trace. Unlike a tid, it is never reused.
enum class ThreadSerial : uint64_t {};

// An asyncio task or a greenlet. A later one may get the number of one that has ended.
enum class Task : uint32_t { kNone = 0 };

constexpr Tid MainThreadOf(Pid pid) { return Tid{Raw(pid)}; }

// As CUDA numbers them within one process. model/gpu_id.h tells which GPU a device is.
enum class DeviceId : uint32_t {};
enum class StreamId : uint32_t {};
enum class GraphNodeId : uint64_t { kNone = 0 };

// Of MPI or NCCL. All of a communicator's ranks have the same.
enum class CommunicatorId : uint64_t { kUnknown = 0, kWorld = format::kWorldCommunicator };

// Ties a GPU operation to its call. Within a process they rise in the order of the calls.
enum class CorrelationId : uint64_t { kNone = 0 };

// The innermost node of a stack in its trace's StackTable.
enum class StackId : uint32_t { kNone = 0 };

}  // namespace gpuprof
