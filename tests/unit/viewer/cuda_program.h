#pragma once

#include <algorithm>
#include <functional>

#include "tests/unit/viewer/times.h"
#include "tests/unit/viewer/trace_builder.h"

namespace gpuprof::test {

inline constexpr auto kUp = Direction::kHostToDevice, kDown = Direction::kDeviceToHost;

// A thread of calls, with one stream that runs each operation as soon as its call has returned.
// Times are in microseconds. A call's site is "f (app.cu:LINE)".
class CudaProgram {
 public:
  CudaProgram& Repeat(int times, const std::function<void(CudaProgram&)>& body) {
    for (int i = 0; i < times; ++i) body(*this);
    return *this;
  }
  CudaProgram& Work(uint64_t time) {
    now_ += time;
    return *this;
  }
  CudaProgram& Call(uint32_t line, const std::string& name, Role role, uint64_t time) {
    Label label = Named(name);
    label.api = Api::kCudaRuntime;
    label.role = role;
    trace.Call(now_ * kUs, (now_ + time) * kUs, label, ++id_, {{.name = "f", .line = line}});
    return Work(time);
  }
  // The call takes 10.
  CudaProgram& Launch(uint32_t line, uint64_t time, const std::string& kernel = "k") {
    Call(line, "cudaLaunchKernel", Role::kLaunch, 10);
    const uint64_t start = std::max(now_, gpu_free_);
    gpu_free_ = start + time;
    trace.Kernel(start * kUs, gpu_free_ * kUs, kernel, id_);
    return *this;
  }
  CudaProgram& Unrecorded(uint64_t time) {
    gpu_free_ += time;
    return *this;
  }
  // It returns `time` after the GPU has finished.
  CudaProgram& Drain(uint32_t line, const std::string& name, Role role, uint64_t time) {
    return Call(line, name, role, std::max(now_, gpu_free_) - now_ + time);
  }
  CudaProgram& Sync(uint32_t line, const std::string& name = "cudaDeviceSynchronize") {
    return Drain(line, name, Role::kWait, 5);
  }
  // The call takes 20, and the copy 1.
  CudaProgram& CopyAsync(uint32_t line, uint64_t bytes, Direction direction,
                         Memory host = Memory::kPinned) {
    Call(line, "cudaMemcpyAsync", Role::kCopy, 20);
    return AddCopy(std::max(now_, gpu_free_), 1, bytes, direction, host);
  }
  // The call waits for the GPU, and then for a copy that takes 200.
  CudaProgram& Copy(uint32_t line, uint64_t bytes, Direction direction,
                    Memory host = Memory::kPinned) {
    Drain(line, "cudaMemcpy", Role::kCopy, 200);
    return AddCopy(now_ - 200, 200, bytes, direction, host);
  }
  CudaProgram& Malloc(uint32_t line) { return Call(line, "cudaMalloc", Role::kAllocate, 100); }
  CudaProgram& Free(uint32_t line) { return Drain(line, "cudaFree", Role::kFree, 50); }

  // In nanoseconds, once the GPU has finished too.
  int64_t Duration() const { return std::max(now_, gpu_free_) * kUs; }
  std::string Findings() const { return Read(trace.Bytes(), "advice", "rule site saving").rows; }
  std::string Messages() const { return Read(trace.Bytes(), "advice", "message").rows; }

  TraceBuilder trace;

 private:
  CudaProgram& AddCopy(uint64_t start, uint64_t time, uint64_t bytes, Direction direction,
                       Memory host) {
    Label label;
    label.direction = direction;
    label.source_memory = direction == kUp ? host : Memory::kDevice;
    label.target_memory = direction == kUp ? Memory::kDevice : host;
    trace.Add(Kind::kMemcpy, start * kUs, label,
              {{Field::kId, id_}, {Field::kDuration, time * kUs}, {Field::kBytes, bytes}});
    gpu_free_ = start + time;
    return *this;
  }

  uint64_t now_ = 0, gpu_free_ = 0, id_ = 0;
};

inline CudaProgram Loop(int times, const std::function<void(CudaProgram&)>& body) {
  return CudaProgram().Repeat(times, body);
}

}  // namespace gpuprof::test
