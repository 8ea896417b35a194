// Turns CUPTI's activity records into events. One thread at a time, except for the atomics.
#pragma once

#include <atomic>
#include <span>
#include <unordered_map>

#include "collector/channel/channel.h"
#include "inject/cuda/buffer_pool.h"
#include "inject/cuda/cupti_library.h"
#include "inject/cuda/gpu_clock.h"
#include "inject/cuda/launch_log.h"

namespace gpuprof::cuda {

class GpuRecords {
 public:
  GpuRecords(const Cupti& cupti, LaunchLog& log, Channel& channel, bool whole_graphs)
      : cupti_(cupti), log_(log), channel_(channel), whole_graphs_(whole_graphs) {}

  struct NamedKind {
    CUpti_ActivityKind kind;
    const char* name;
  };
  // The kinds of record to enable.
  std::span<const NamedKind> Kinds() const;

  // Call this often, and always between a buffer's delivery and reading it.
  void ObserveClocks();
  void Read(BufferPool::Filled filled);

  // The highest correlation id in any record so far.
  uint64_t HighestId() const { return highest_id_; }

  // The end of the window, in monotonic time. Operations that start later are left out.
  std::atomic<uint64_t> window_end{kNever};
  // Some launches will have no record, for a reason that has been reported.
  std::atomic<bool> has_gaps{false};

 private:
  void ReadRecord(const CUpti_Activity& record);
  void ReadKernel(const CUpti_ActivityKernel9& kernel);
  void ReadCopy(const CUpti_ActivityMemcpy5& copy);
  void ReadPeerCopy(const CUpti_ActivityMemcpyPtoP4& copy);
  void ReadSet(const CUpti_ActivityMemset4& set);
  void ReadGraphRun(const CUpti_ActivityGraphTrace& run);
  void ReadContext(const CUpti_ActivityContext& context);
  void ReadStream(const CUpti_ActivityStream& stream);
  void ReadDevice(const CUpti_ActivityDevice4& device);
  void DefineStream(uint32_t stream, uint32_t context, format::StreamType type);

  template <typename Record>
  void EmitOperation(PendingEvent& event, const Record& record);

  const Cupti& cupti_;
  LaunchLog& log_;
  Channel& channel_;
  const bool whole_graphs_;
  // Only whole graphs need these two.
  std::unordered_map<uint32_t, uint32_t> context_of_stream_, device_of_context_;
  GpuClock gpu_clock_;
  format::ClockMap tick_clock_{};
  uint64_t observed_at_ = 0;
  std::atomic<uint64_t> highest_id_{0};
};

}  // namespace gpuprof::cuda
