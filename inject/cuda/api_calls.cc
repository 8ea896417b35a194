#include "inject/cuda/api_calls.h"

#include "inject/cuda/memory_events.h"
#include "inject/cuda/query_loop.h"
#include "inject/python/tasks.h"
#include "inject/session/capture.h"
#include "inject/session/per_thread.h"
#include "inject/session/session.h"
#include "inject/stacks/caller_stack.h"

namespace gpuprof::cuda {
namespace {

using format::Role;

constexpr CUpti_CallbackDomain kDomains[] = {CUPTI_CB_DOMAIN_RUNTIME_API,
                                             CUPTI_CB_DOMAIN_DRIVER_API};

struct OpenCall {
  CUpti_CallbackId id;
  uint32_t correlation;
  uint8_t domain;
  bool outermost;  // The call is not merely the way in which an enclosing one does its work.
  bool recorded;
  bool adds_to_graph;  // The call is part of a stream capture, and so runs nothing.
};

// This must stay small, since a library that the driver loads takes its thread-local storage from a
// scarce reserve.
struct CallingThread {
  OpenCall open[6];
  unsigned depth;
  CUcontext context;
  QueryLoop* queries;  // Null until a query has failed.
  // These three describe open[0].
  const char* name;
  uint64_t query_began;  // In ticks. 0 unless the call is a query that is being timed.
  char* kernel;  // The name for a new graph node: a copy, since symbolName ends with the callback.

  bool IsInRuntime() const { return depth > 0 && open[0].domain == CUPTI_CB_DOMAIN_RUNTIME_API; }
};
GPROF_THREAD_LOCAL CallingThread thread{};
constinit PerThread<QueryLoop> query_loops;

// Returns null if the thread has ended or memory is out.
QueryLoop* OpenQueryLoop() {
  if (thread.queries != nullptr) return this_thread.slot != nullptr ? thread.queries : nullptr;
  const ErrnoGuard errno_guard;
  ThreadSlot* slot = EventChannel() != nullptr ? this_thread.slot : nullptr;
  if (slot == nullptr) return nullptr;
  thread.queries = query_loops.FindOrCreate(*slot);
  if (thread.queries != nullptr) *thread.queries = {};
  return thread.queries;
}

void EndQueryLoop() {
  if (thread.queries != nullptr && this_thread.slot != nullptr) thread.queries->End();
}

}  // namespace

ApiCalls::ApiCalls(const Cupti& cupti, LaunchLog& log, Detacher& detacher, void (*flush)())
    : cupti_(cupti),
      log_(log),
      detacher_(detacher),
      obeys_profiler_calls_(ThePlan().settings.capture == CaptureMode::kProfilerApi),
      traces_all_(ThePlan().sources.Has(Source::kCudaAll)),
      millisecond_(static_cast<uint64_t>(kMillisecond / NsPerTick())),
      flush_(flush),
      streams_(cupti, log),
      graphs_(cupti, !ThePlan().settings.whole_graphs) {
  for (const CUpti_CallbackDomain domain : kDomains) {
    for (CUpti_CallbackId id = 1; id < kMaxIds; ++id) {
      const char* name = nullptr;
      if (cupti.GetCallbackName(domain, id, &name) == CUPTI_SUCCESS && name != nullptr) {
        const CallTraits traits = ClassifyCall(name);
        FunctionOf(domain, id) = {traits, CallParameters(domain, id, name, traits)};
      }
    }
  }
}

CUptiResult ApiCalls::SetEnabled(bool enabled) {
  const auto set = [&](CUpti_CallbackDomain domain, CUpti_CallbackId id) {
    return cupti_.EnableCallback(enabled ? 1 : 0, cupti_.subscriber, domain, id);
  };
  const auto least = traces_all_ ? CallTraits::kOnRequest : CallTraits::kAlways;
  CUptiResult error = CUPTI_SUCCESS;
  bool any_worked = false;
  // Callbacks are set one by one, also to disable them: cuptiEnableDomain turned off too much
  // before 12.6.1.
  for (const CUpti_CallbackDomain domain : kDomains) {
    for (CUpti_CallbackId id = 1; id < kMaxIds; ++id) {
      if (FunctionOf(domain, id).traits.subscription < least) continue;
      const CUptiResult result = set(domain, id);
      any_worked |= result == CUPTI_SUCCESS;
      if (error == CUPTI_SUCCESS) error = result;
    }
  }
  set(CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING);
  for (const CUpti_CallbackId id : Graphs::kCallbacks) set(CUPTI_CB_DOMAIN_RESOURCE, id);
  // CUPTI has names for some ids that it no longer supports.
  return any_worked ? CUPTI_SUCCESS : error;
}

void ApiCalls::OnCallback(CUpti_CallbackDomain domain, CUpti_CallbackId id,
                          const CUpti_CallbackData& data) {
  if (id >= kMaxIds) return;
  if (data.context != nullptr) thread.context = data.context;
  const Function& function = FunctionOf(domain, id);
  const CallTraits::Effect effect = function.traits.effect;
  // Half of all callbacks are for the driver calls by which the runtime does its work.
  if (domain == CUPTI_CB_DOMAIN_DRIVER_API && thread.IsInRuntime() &&
      effect != CallTraits::kCreatesContext) {
    return;
  }
  const ApiCallback call{domain, id, data, function.traits, function.parameters};
  if (data.callbackSite == CUPTI_API_ENTER) {
    if (effect == CallTraits::kStopsProfiler && obeys_profiler_calls_) WantCapture(false);
    FollowRelativesIfNeeded();
    Enter(call);
  } else {
    Exit(call);
    if (effect == CallTraits::kStartsProfiler && obeys_profiler_calls_) WantCapture(true);
  }
}

void ApiCalls::Enter(const ApiCallback& call) {
  if (thread.depth == std::size(thread.open)) return;
  const CallTraits& traits = call.traits;
  const uint32_t correlation = call.data.correlationId;
  const bool outermost =
      thread.depth == 0 || (thread.open[thread.depth - 1].correlation != correlation &&
                            !(thread.IsInRuntime() && call.domain == CUPTI_CB_DOMAIN_DRIVER_API));
  OpenCall& open = thread.open[thread.depth++];
  open = {call.id, correlation, static_cast<uint8_t>(call.domain), outermost};
  const bool is_first = thread.depth == 1;
  if (is_first) thread.name = call.data.functionName;
  // Whichever call happens to come first makes the context, which takes long.
  if (!outermost && traits.effect != CallTraits::kCreatesContext) return;
  const bool is_recording = Recording();
  if (traits.IsQuery() && is_first && is_recording && !traces_all_) {
    thread.query_began = Ticks();
    return;
  }
  EndQueryLoop();
  if (traits.effect == CallTraits::kDestroysContext) flush_();
  // This cannot wait for the exit, when another thread's new executable may already have the
  // handle.
  if (traits.effect == CallTraits::kDestroysExecutable) {
    WithoutThrowing(
        [&] { graphs_.OnDestroying(call.Parameter<CUgraphExec>(0), log_.Widen(correlation)); });
  }
  open.adds_to_graph = traits.StartsGpuWork() && AnyStreamCaptureIsOpen() &&
                       streams_.IsInStreamCapture(call.Stream());
  if (open.adds_to_graph && is_first && traits.role == Role::kLaunch &&
      call.data.symbolName != nullptr) {
    const ErrnoGuard errno_guard;
    const std::string_view name = call.data.symbolName;
    thread.kernel = new (std::nothrow) char[name.size() + 1]{};
    if (thread.kernel != nullptr) name.copy(thread.kernel, name.size());
  }
  open.recorded = is_recording;
  if (is_recording) return RecordBegin(call, outermost, open.adds_to_graph);
  // Correlation ids may wrap between captures too, so the log must see them.
  log_.Widen(correlation);
  if (detacher_.Watching() && (traits.StartsGpuWork() || traits.role == Role::kHostLaunch)) {
    detacher_.NoteWork(call.data.context, traits.per_thread_stream
                                              ? std::nullopt
                                              : call.parameters.Stream(call.data.functionParams));
  }
}

void ApiCalls::RecordBegin(const ApiCallback& call, bool is_outermost, bool adds_to_graph) {
  const CallTraits& traits = call.traits;
  const uint64_t correlation = log_.Widen(call.data.correlationId);
  if (CaptureLog* captures = log_.Captures()) captures->NoteCall(correlation);
  PendingEvent event(Kind::kCallBegin);
  // An inner call shares its id with the outer one, whose work it must not seem to own.
  call.Describe(event, is_outermost ? correlation : 0, traits.role);
  if (traits.takes_stack) AttachCallerStack(event);
  if (traits.StartsGpuWork()) {
    this_thread.feeds_others = true;
    python::AttachServedTask(event);
    if (adds_to_graph) event.attributes.AddNumber(LabelTag::kCaptured, 1);
    const auto stream = call.data.context != nullptr ? call.Stream() : std::nullopt;
    const auto stream_id = stream ? streams_.IdOf(thread.context, *stream) : std::nullopt;
    if (stream_id) event.attributes.AddNumber(LabelTag::kStream, *stream_id);
  }
  // For other calls symbolName is garbage, not null.
  if (traits.role == Role::kLaunch && call.data.symbolName != nullptr) {
    event.attributes.EndWithText(LabelTag::kKernel, Shorten(call.data.symbolName));
  }
  Channel* channel = EventChannel();
  const uint64_t now = Ticks();
  if (traits.StartsGpuWork()) log_.NoteLaunch(correlation, now);
  if (channel != nullptr) channel->Emit(event, now);
  Recording();  // The trace may have ended meanwhile: see Record.
}

void ApiCalls::Exit(const ApiCallback& call) {
  // The call that started CUDA has an exit but no entry.
  unsigned depth = thread.depth;
  while (depth > 0 &&
         (thread.open[depth - 1].id != call.id || thread.open[depth - 1].domain != call.domain)) {
    --depth;
  }
  if (depth == 0) return;
  thread.depth = depth - 1;
  if (depth == 1) {
    if (thread.kernel != nullptr) delete[] std::exchange(thread.kernel, nullptr);
    if (thread.query_began != 0) return EndQuery(call, std::exchange(thread.query_began, 0));
  }
  const OpenCall open = thread.open[depth - 1];
  if (!open.outermost && !open.recorded) return;

  const CallTraits& traits = call.traits;
  const uint32_t result = call.Result();
  const bool is_recorded = open.recorded && Recording();
  if (traits.effect != CallTraits::kNone) {
    if (traits.effect == CallTraits::kDestroysContext) thread.context = nullptr;
    streams_.OnReturn(call, thread.context, is_recorded);
  }
  if (traits.effect != CallTraits::kNone || traits.role == Role::kGraphLaunch) {
    FollowGraphs(call, is_recorded, open.adds_to_graph);
  }
  if (is_recorded) {
    if (result == 0 && traits.role != Role::kLaunch) {
      const auto effect = MemoryEffectOf(call.domain, call.id, call.data.functionParams);
      if (effect) RecordMemoryEffect(cupti_, thread.context, *effect);
    }
    PendingEvent event(Kind::kCallEnd);
    if (result != 0) event.Set(Field::kResult, result);
    Record(event);
    if (traits.role == Role::kLaunch && result == 0 && !open.adds_to_graph) {
      log_.NoteKernel(log_.Widen(open.correlation));
    }
  }
  if (detacher_.Watching() && result == 0 && !AnyStreamCaptureIsOpen() && thread.depth == 0) {
    detacher_.NoteReturn(traits, call.data);
  }
}

// The failures of a loop are folded, and the query that ends it is recorded as a wait.
void ApiCalls::EndQuery(const ApiCallback& call, uint64_t began) {
  const uint32_t result = call.Result();
  const uint64_t correlation = log_.Widen(call.data.correlationId);
  if (!Recording()) return EndQueryLoop();
  const void* target = call.Parameter<const void*>(0);
  const bool has_failed = result == CUDA_ERROR_NOT_READY;
  QueryLoop* loop = has_failed || thread.queries != nullptr ? OpenQueryLoop() : nullptr;
  // A loop over several events goes on asking about those that are done.
  if (loop == nullptr || (!has_failed && !loop->Awaits(target))) return;
  const uint64_t ended = Ticks();
  if (has_failed) {
    return loop->AddFailure(call.domain == CUPTI_CB_DOMAIN_DRIVER_API, call.traits.effect, target,
                            PollTimes::Of(began, ended), millisecond_);
  }
  const bool was_loop = loop->IsConfirmed();
  loop->End();
  Channel* channel = was_loop ? EventChannel() : nullptr;
  if (channel == nullptr) return;
  PendingEvent begin(Kind::kCallBegin);
  call.Describe(begin, correlation, Role::kWait);
  AttachCallerStack(begin);
  channel->Emit(begin, began);
  streams_.OnReturn(call, thread.context, /*is_recorded=*/true);
  PendingEvent end(Kind::kCallEnd);
  if (result != 0) end.Set(Field::kResult, result);
  channel->Emit(end, ended);
}

void ApiCalls::FollowGraphs(const ApiCallback& call, bool is_recorded, bool adds_to_graph) {
  const uint64_t correlation = log_.Widen(call.data.correlationId);
  const bool succeeded = call.Result() == 0;
  const CallTraits::Effect effect = call.traits.effect;
  if (effect == CallTraits::kInstantiatesGraph) {
    const auto* made = succeeded ? call.Parameter<const CUgraphExec*>(0) : nullptr;
    WithoutThrowing(
        [&] { graphs_.OnInstantiated(made != nullptr ? *made : nullptr, correlation); });
  }
  if (!succeeded) return;
  if (effect == CallTraits::kUpdatesExecutable) {
    WithoutThrowing([&] {
      graphs_.OnUpdated(call.Parameter<CUgraphExec>(0), call.Parameter<CUgraph>(1), correlation);
    });
  } else if (call.traits.role == Role::kGraphLaunch && !adds_to_graph) {
    const bool is_owed = graphs_.OnLaunch(call.Parameter<CUgraphExec>(0), correlation, is_recorded);
    if (is_owed && is_recorded) log_.NoteKernel(correlation);
  }
}

void ApiCalls::OnResource(CUpti_CallbackId id, const CUpti_ResourceData& data) {
  if (exiting_) return;
  if (id == CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING) {
    return RecordContextEnd(cupti_, data.context);
  }
  if (std::ranges::count(Graphs::kCallbacks, id) == 0 || data.resourceDescriptor == nullptr) return;
  EnclosingCall call{.api = format::Api::kCudaDriver, .correlation = log_.LastLaunch() + 1};
  if (thread.depth > 0) {
    const OpenCall& open = thread.open[0];
    const auto domain = static_cast<CUpti_CallbackDomain>(open.domain);
    call = {thread.name, thread.kernel, ApiOf(domain), FunctionOf(domain, open.id).traits,
            log_.Widen(open.correlation)};
  }
  WithoutThrowing([&] {
    graphs_.OnResource(id, *static_cast<const CUpti_GraphData*>(data.resourceDescriptor), call);
  });
}

std::optional<uint32_t> ApiCalls::StreamId(CUstream stream) {
  return streams_.IdOf(thread.context, ExplicitStream(stream, /*per_thread=*/false));
}

}  // namespace gpuprof::cuda
