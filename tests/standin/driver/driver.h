// The objects behind the stand-in driver's handles. Unless noted, Lock() guards their fields.
// Contexts, streams and kernels are never freed, so that a stale handle is an error, not a crash.
#pragma once

#include <cupti.h>

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "tests/standin/bridge.h"
#include "tests/standin/entry_point.h"

namespace gpuprof::standin::driver {

// Something that a stream or a graph node does.
struct Work {
  std::optional<Operation> operation;  // Without its times and ids.
  int64_t duration = 0;
  std::function<void()> effect;  // Moves the bytes, when the work is submitted.
  std::function<void()> host_function;
};

}  // namespace gpuprof::standin::driver

struct CUctx_st {
  std::atomic<bool> live = false;
  std::atomic<uint32_t> id = 0;
  uint32_t device = 0;
  int retained = 0;
  std::atomic<CUstream> null_stream = nullptr;
  int64_t blocking_streams_free_at = 0;
  int64_t free_at = 0;
};

struct CUstream_st {
  CUcontext context;
  uint32_t context_id;  // A primary context keeps its handle across a reset, but not its id.
  uint32_t id;
  bool non_blocking = false;
  int priority = 0;
  std::atomic<bool> live = true;
  int64_t free_at = 0;
  CUgraph capture = nullptr;
};

struct CUevent_st {
  unsigned flags = 0;
  std::optional<int64_t> time;
  CUgraph capture = nullptr;
};

struct CUfunc_st {
  std::string name;
  std::optional<int64_t> fixed_duration;
};

struct CUgraphNode_st {
  uint64_t id;
  gpuprof::standin::driver::Work work;
  std::vector<CUgraphNode> dependencies;
};

struct CUgraph_st {
  uint32_t id;
  std::vector<std::unique_ptr<CUgraphNode_st>> nodes;
  std::vector<CUstream> capturing_streams;  // The first began the capture.
  bool invalidated = false;
};

namespace gpuprof::standin::driver {

std::unique_lock<std::mutex> Lock();
bool PerThreadStream();
uint32_t CurrentCorrelation();

// Functions below throw Failure.
void RequireRunning();
const std::vector<DeviceInfo>& Devices();
const DeviceInfo& Device(CUdevice ordinal);
CUcontext CurrentContextOrNull();
CUcontext CurrentContext();
std::vector<CUcontext> LiveContexts();
void FreeMemoryOf(CUcontext context);

CUstream NewStream(CUcontext context, bool non_blocking, int priority);
CUstream Resolve(CUstream stream);

// When work given to the stream now could start, and the converse. The caller holds the lock.
int64_t ReadyAt(CUstream stream);
void OccupyUntil(CUstream stream, int64_t time);
// Runs the work, or captures it. Returns when it ends, or nothing if it was captured.
std::optional<int64_t> Submit(CUstream stream, const Work& work);
bool HasPassed(int64_t time);
void WaitUntil(int64_t time);
void WaitFor(CUcontext context);

// The caller holds the lock.
void Capture(CUgraph graph, const Work& work);
void ForbidDuringCapture(CUstream stream);
void ForbidDuringCapture(CUcontext context);

struct Allocation {
  size_t bytes = 0;
  Memory kind = Memory::kPageable;
  uint32_t device = 0;
  CUcontext owner = nullptr;  // Null for static variables.
  bool mapped_by_driver = false;
};
// Pageable, for an address that the driver does not know. Throws if the range overruns its block.
Allocation Locate(const void* address, size_t bytes);

Work KernelWork(CUfunction kernel, std::array<uint32_t, 3> grid, std::array<uint32_t, 3> block,
                uint32_t shared_bytes);
Work CopyWork(const CUDA_MEMCPY3D& copy);
Work MemsetWork(const CUDA_MEMSET_NODE_PARAMS& fill);

template <bool kNeedsInit, typename Body>
CUresult Enter(Call& call, const Body& body) {
  BeginCall(call);
  call.result = ResultOf([&] {
    if (kNeedsInit) RequireRunning();
    return body();
  });
  EndCall(call);
  return static_cast<CUresult>(call.result);
}

}  // namespace gpuprof::standin::driver
