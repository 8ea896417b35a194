// Records CUDA runtime and driver calls from CUPTI's callbacks, on the program's threads.
//
// Each thread has a small stack of open calls, since the runtime does its work through the driver.
// Only the outermost call is recorded, and any inner one that creates a context. At its exit, a
// call goes to whichever of stream_tracker.h, graphs.h and memory_events.h it concerns. Streams and
// graphs are followed between captures too. Queries are recorded only if they form a loop
// (query_loop.h).
#pragma once

#include <atomic>
#include <optional>

#include "inject/cuda/api_callback.h"
#include "inject/cuda/call_parameters.h"
#include "inject/cuda/call_table.h"
#include "inject/cuda/cupti_library.h"
#include "inject/cuda/detacher.h"
#include "inject/cuda/graphs.h"
#include "inject/cuda/launch_log.h"
#include "inject/cuda/stream_tracker.h"

namespace gpuprof::cuda {

class ApiCalls {
 public:
  // `flush` is called, from a callback, before a context is destroyed.
  ApiCalls(const Cupti& cupti, LaunchLog& log, Detacher& detacher, void (*flush)());

  // Turns the callbacks on or off. For one thread at a time. Returns the first error if CUPTI
  // refused them all.
  CUptiResult SetEnabled(bool enabled);

  void OnCallback(CUpti_CallbackDomain domain, CUpti_CallbackId id, const CUpti_CallbackData& data);
  void OnResource(CUpti_CallbackId id, const CUpti_ResourceData& data);
  // CUDA ends its contexts as the process exits, which must not pass for the program's own frees.
  void NoteExit() { exiting_ = true; }

  // The id that GPU records have for a stream of the calling thread's context.
  std::optional<uint32_t> StreamId(CUstream stream);

 private:
  static constexpr CUpti_CallbackId kMaxIds = 2048;

  struct Function {
    CallTraits traits;
    CallParameters parameters;
  };

  Function& FunctionOf(CUpti_CallbackDomain domain, CUpti_CallbackId id) {
    return functions_[domain == CUPTI_CB_DOMAIN_RUNTIME_API ? 0 : 1][id];
  }
  void Enter(const ApiCallback& call);
  void Exit(const ApiCallback& call);
  void RecordBegin(const ApiCallback& call, bool is_outermost, bool adds_to_graph);
  void EndQuery(const ApiCallback& call, uint64_t began);
  void FollowGraphs(const ApiCallback& call, bool is_recorded, bool adds_to_graph);

  const Cupti& cupti_;
  LaunchLog& log_;
  Detacher& detacher_;
  const bool obeys_profiler_calls_, traces_all_;
  const uint64_t millisecond_;  // In ticks.
  void (*const flush_)();
  Function functions_[2][kMaxIds];
  StreamTracker streams_;
  Graphs graphs_;
  std::atomic<bool> exiting_{false};
};

}  // namespace gpuprof::cuda
