// The tables of the SQLite export. Those of Nsight Systems have its columns in its order, and then
// any of ours. A column that starts with '-' is always NULL.
#pragma once

#include <cstdint>

#include "collector/format/schema.h"
#include "viewer-export/export/sqlite/database.h"

namespace gpuprof::sqlite {

// Nsight's numbers, which its ENUM_ tables name.
enum EventClass : uint8_t { kCudaRuntimeClass = 0, kCudaDriverClass = 1, kOsRuntimeClass = 27 };
enum EventType : uint8_t {
  kCategoryName = 33,
  kMark = 34,
  kPushPopRange = 59,
  kStartEndRange = 60,
  kDomainName = 75,
};
inline constexpr int kAllocation = 0, kDeallocation = 1;
inline constexpr int kThreadRunning = 1;
inline constexpr int kUnknownTimestamp = 0, kFromAnalysis = 3, kWarning = 2;

int CopyKind(format::Direction direction);
int MemoryKind(format::Memory memory);

struct Schema {
  explicit Schema(Database& target);

  Database& database;

  Table strings{database, "StringIds", "id value:TEXT", "id"};
  Table metadata{database, "META_DATA_EXPORT", "name:TEXT value:TEXT"};
  Table session{database, "TARGET_INFO_SESSION_START_TIME",
                "utcEpochNs -utcTime:TEXT -localTime:TEXT systemClockNs"};
  Table analysis{database, "ANALYSIS_DETAILS", "-globalVid duration startTime stopTime"};
  Table diagnostics{database, "DIAGNOSTIC_EVENT",
                    "-timestamp timestampType source severity text:TEXT -globalPid"};
  Table processes{database, "PROCESSES", "globalPid pid name:TEXT"};
  Table threads{database, "ThreadNames", "nameId -priority globalTid"};
  Table gpus{
      database, "TARGET_INFO_GPU",
      "-vmId id name:TEXT -busLocation:TEXT -isDiscrete -l2CacheSize -totalMemory "
      "-memoryBandwidth -clockRate -smCount -pwGpuId uuid:TEXT -luid -chipName:TEXT "
      "-cuDevice -ctxswDevPath:TEXT -ctrlDevPath:TEXT -revision -nodeMask -constantMemory "
      "-maxIPC -maxRegistersPerBlock -maxShmemPerBlock -maxShmemPerBlockOptin "
      "-maxShmemPerSm -maxRegistersPerSm -threadsPerWarp -asyncEngines -maxWarpsPerSm "
      "-maxBlocksPerSm -maxThreadsPerBlock -maxBlockDimX -maxBlockDimY -maxBlockDimZ "
      "-maxGridDimX -maxGridDimY -maxGridDimZ -computeMajor -computeMinor -smMajor -smMinor"};
  Table devices{database, "TARGET_INFO_CUDA_DEVICE",
                "gpuId cudaId pid uuid:TEXT -numMultiprocessors deviceName:TEXT"};
  Table streams{database, "TARGET_INFO_CUDA_STREAM",
                "streamId -hwId -vmId processId contextId -priority -flag streamName:TEXT"};

  Table kernels{database, "CUPTI_ACTIVITY_KIND_KERNEL",
                "start end deviceId contextId -greenContextId streamId correlationId globalPid "
                "demangledName shortName mangledName -launchType -cacheConfig registersPerThread "
                "gridX gridY gridZ blockX blockY blockZ staticSharedMemory dynamicSharedMemory "
                "-localMemoryPerThread -localMemoryTotal -gridId -sharedMemoryExecuted graphNodeId "
                "-sharedMemoryLimitConfig -qmdBulkReleaseDone -qmdPreexitDone -qmdLastCtaDone "
                "-graphId -clusterX -clusterY -clusterZ -clusterSchedulingPolicy "
                "-maxPotentialClusterSize -maxActiveClusters -sharedMemoryRequestedPercentage "
                "-tensorSizeMinusOneElements:TEXT"};
  Table copies{database, "CUPTI_ACTIVITY_KIND_MEMCPY",
               "start end deviceId contextId -greenContextId streamId correlationId globalPid "
               "bytes copyKind -deprecatedSrcId srcKind dstKind srcDeviceId -srcContextId "
               "dstDeviceId -dstContextId -migrationCause graphNodeId -virtualAddress copyCount"};
  Table memsets{database, "CUPTI_ACTIVITY_KIND_MEMSET",
                "start end deviceId contextId -greenContextId streamId correlationId globalPid "
                "-value bytes graphNodeId memKind"};
  Table cuda_calls{database, "CUPTI_ACTIVITY_KIND_RUNTIME",
                   "start end eventClass globalTid correlationId nameId returnValue callchainId "
                   "neverEnded"};
  Table cuda_memory{database, "CUDA_GPU_MEMORY_USAGE_EVENTS",
                    "start globalPid deviceId -contextId -address -pc bytes memKind "
                    "memoryOperationType -name:TEXT -correlationId -streamId"};
  Table nvtx{database, "NVTX_EVENTS",
             "start end eventType -rangeId category color text:TEXT globalTid -endGlobalTid "
             "-textId domainId uint64Value int64Value doubleValue:REAL -uint32Value -int32Value "
             "-floatValue:REAL -jsonTextId -jsonText:TEXT -binaryData:TEXT neverEnded"};
  Table os_calls{database, "OSRT_API",
                 "start end eventClass globalTid nameId -returnValue -nestingLevel callchainId "
                 "-argumentsId"};
  Table samples{database, "COMPOSITE_EVENTS",
                "id start -cpu threadState globalTid cpuCycles sampledNs callchainId", "id"};

  Table mpi_ranks{database, "MPI_RANKS", "globalTid rank"};
  Table mpi_messages{database, "MPI_P2P_EVENTS",
                     "start end globalTid textId -commHandle commUid tag remoteRank size "
                     "-requestHandle callchainId neverEnded"};
  Table mpi_collectives{database, "MPI_COLLECTIVES_EVENTS",
                        "start end globalTid textId -commHandle commUid rootRank size -recvSize "
                        "-requestHandle callchainId neverEnded"};
  Table mpi_waits{database, "MPI_START_WAIT_EVENTS",
                  "start end globalTid textId -requestHandle callchainId neverEnded"};
  Table mpi_others{database, "MPI_OTHER_EVENTS",
                   "start end globalTid textId callchainId neverEnded"};

  static constexpr std::string_view kFrameColumns =
      "id symbol module -kernelMode -thumbCode unresolved -specialEntry -originalIP -unwindMethod "
      "stackDepth sourceFile sourceLine isUserCode";
  static constexpr std::string_view kFrameKey = "id, stackDepth";
  Table cuda_stacks{database, "CUDA_CALLCHAINS",
                    "id symbol module unresolved -originalIP stackDepth sourceFile sourceLine "
                    "isUserCode",
                    kFrameKey};
  Table os_stacks{database, "OSRT_CALLCHAINS", kFrameColumns, kFrameKey};
  Table sample_stacks{database, "SAMPLING_CALLCHAINS", kFrameColumns, kFrameKey};

  // Nsight has no table for these.
  Table stacks{database, "GPUPROF_CALLCHAINS", kFrameColumns, kFrameKey};
  Table origins{database, "GPUPROF_PROCESSES",
                "globalPid rank host:TEXT realPid parentPid command:TEXT ended:TEXT token"};
  Table unsampled{database, "GPUPROF_UNSAMPLED", "start globalTid unsampledNs"};
  Table waits{database, "GPUPROF_WAITS", "start end globalTid nameId callchainId neverEnded"};
  Table operators{database, "GPUPROF_OPERATORS",
                  "start end globalTid nameId inputShapes:TEXT allocatedBytes callchainId "
                  "neverEnded"};
  Table allocations{database, "GPUPROF_ALLOCATIONS",
                    "start end globalTid location:TEXT bytes callchainId neverEnded"};
  Table mpi_polls{database, "GPUPROF_MPI_POLLS",
                  "start end globalTid textId polls inCallsNs callchainId"};
  Table cuda_polls{database, "GPUPROF_CUDA_POLLS",
                   "start end globalTid nameId polls inCallsNs callchainId"};
  Table graph_nodes{database, "GPUPROF_GRAPH_NODES",
                    "globalPid graphNodeId firstCorrelationId lastCorrelationId callchainId"};
  Table dependencies{database, "GPUPROF_DEPENDENCIES",
                     "globalPid via:TEXT correlationId streamId recordCorrelationId "
                     "awaitedStreamId awaitedCorrelationId awaitedEnd"};
  Table mpi_transfers{database, "GPUPROF_MPI_TRANSFERS",
                      "start end globalTid textId kind:TEXT isStart commUid tag remoteRank size "
                      "number"};
};

}  // namespace gpuprof::sqlite
