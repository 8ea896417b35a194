// What each CUDA call does, worked out from its name so that calls newer than our headers fit in.
#pragma once

#include <string_view>

#include "collector/format/call_names.h"

namespace gpuprof::cuda {

using format::PlainCallName;
using format::VerbOf;

struct CallTraits {
  enum Effect : uint8_t {
    kNone,
    kBeginsStreamCapture,
    kEndsStreamCapture,
    kDestroysStream,
    kCreatesContext,
    kDestroysContext,  // Records that are not flushed by then are lost.
    kStartsProfiler,
    kStopsProfiler,
    kAwaitsContext,
    kAwaitsStream,
    kAwaitsEvent,
    kQueriesStream,
    kQueriesEvent,
    kRecordsEvent,
    kDestroysEvent,
    kMakesStreamWait,
    kClonesGraph,
    kInstantiatesGraph,
    kUpdatesExecutable,
    kDestroysExecutable,
  };
  // A subscribed call costs two callbacks, and frameworks ask for state ten times for each launch.
  enum Subscription : uint8_t {
    kNever,
    kOnRequest,  // With the cuda-all source.
    kAlways,
  };

  Subscription subscription = kNever;
  format::Role role = format::Role::kOther;
  Effect effect = kNone;
  bool takes_stack = false;
  bool per_thread_stream = false;  // The null stream means the thread's own.
  bool returns_status = false;

  bool IsQuery() const { return effect == kQueriesStream || effect == kQueriesEvent; }
  bool StartsGpuWork() const {
    using enum format::Role;
    return role == kLaunch || role == kGraphLaunch || role == kCopy || role == kSet;
  }
};

// `name` is as CUPTI gives it, with suffixes.
CallTraits ClassifyCall(std::string_view name);

}  // namespace gpuprof::cuda
