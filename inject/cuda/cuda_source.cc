#include "inject/cuda/cuda_source.h"

#include "inject/cuda/flusher.h"
#include "inject/linking/hook.h"
#include "inject/session/session.h"
#include "inject/session/threads.h"

namespace gpuprof::cuda {
namespace {

void FlushBeforeContextGoes();

constinit Cupti cupti;
constinit LaunchLog launch_log{};
constinit CaptureLog capture_log{};

struct Tracer {
  explicit Tracer(Channel& channel)
      : records(cupti, launch_log, channel, ThePlan().settings.whole_graphs) {}

  BufferPool pool;
  GpuRecords records;
  Detacher detacher{cupti};
  ApiCalls calls{cupti, launch_log, detacher, FlushBeforeContextGoes};
  Flusher flusher{cupti, launch_log, pool, records, calls, detacher};
};

constinit std::atomic<bool> injected{false}, stopped{false};
// The tracer is never freed, since CUPTI may call back until the process is gone. Null in a forked
// child, where any call to the parent's CUPTI may hang.
constinit std::atomic<Tracer*> tracer{nullptr};
constinit Driver driver;

// The name of the first call that the program's own CUPTI client made. Then the thread that is
// starting our tracing, and the one that is ending it for that client; each waits for the other.
constinit std::atomic<const char*> other_client{nullptr};
constinit std::atomic<pid_t> starting_thread{0}, yielding_thread{0};
constinit Wakeup progress;

// Why CUDA is not traced. The driver calls us before it looks for devices, and CUPTI's errors are
// the same when there is none, so this is held back until CUDA proves to be running.
constinit std::atomic<const std::string*> held_problem{nullptr};
constinit uint64_t held_since = 0;
constinit std::atomic<uint64_t> problem_checks{0};

Tracer* LiveTracer() {
  Tracer* current = gate.pid != 0 ? tracer.load(std::memory_order_acquire) : nullptr;
  return current != nullptr && !current->flusher.Dead() ? current : nullptr;
}

void FlushBeforeContextGoes() {
  if (Tracer* current = LiveTracer()) current->flusher.Flush(false);
}

void OnState(Tracer& current, CUpti_CallbackId id, const CUpti_StateData& data) {
  const char* message = data.notification.message;
  if (message == nullptr) message = "it gave no reason";
  if (id == CUPTI_CBID_STATE_FATAL_ERROR) {
    current.flusher.Abandon();
    return Notice({"CUDA tracing stopped early: CUPTI had a fatal error: ", message});
  }
  // A trace has room for few notices, and the others must fit too.
  constexpr int kMostMessages = 4;
  static constinit std::atomic<int> stored{0};
  if (stored >= kMostMessages) return Notice({"CUPTI's further errors and warnings are left out"});
  const char* start = id == CUPTI_CBID_STATE_ERROR ? "CUPTI had an error: " : "CUPTI warns: ";
  if (!StoreNotice({start, message})) return;
  ++stored;
  LogWarning({start, message});
}

void CUPTIAPI OnCallback(void*, CUpti_CallbackDomain domain, CUpti_CallbackId id,
                         const void* data) {
  Tracer* current = LiveTracer();
  if (current == nullptr) return;
  if (domain == CUPTI_CB_DOMAIN_RUNTIME_API || domain == CUPTI_CB_DOMAIN_DRIVER_API) {
    current->calls.OnCallback(domain, id, *static_cast<const CUpti_CallbackData*>(data));
  } else if (domain == CUPTI_CB_DOMAIN_RESOURCE) {
    current->calls.OnResource(id, *static_cast<const CUpti_ResourceData*>(data));
  } else if (domain == CUPTI_CB_DOMAIN_STATE) {
    OnState(*current, id, *static_cast<const CUpti_StateData*>(data));
  }
}

void CUPTIAPI OnBufferWanted(uint8_t** buffer, size_t* size, size_t* max_records) {
  Tracer* current = tracer;
  *buffer = current != nullptr ? current->pool.Take() : nullptr;
  // Declining a request crashes CUPTI before 12.9, so it gets a spare. What comes back in that is
  // counted as unread.
  constexpr uint32_t kCuda12_9 = 28;
  if (*buffer == nullptr && current != nullptr && cupti.version < kCuda12_9) {
    *buffer = current->pool.TakeSpare();
  }
  *size = *buffer != nullptr ? BufferPool::kBufferBytes : 0;
  *max_records = BufferPool::kRecordsPerBuffer;
}

void CUPTIAPI OnBufferFilled(CUcontext, uint32_t, uint8_t* buffer, size_t, size_t valid_size) {
  Tracer* current = tracer;
  if (current != nullptr && current->pool.Queue(buffer, valid_size)) {
    current->flusher.NoteFilledBuffer();
  }
}

void ReportHeldProblem() {
  // Another client would get a callback for our call to the driver, on a thread that it does not
  // expect.
  const bool may_ask = other_client == nullptr || !OwnThread::IsCurrent();
  if (held_problem != nullptr && may_ask && driver.IsRunning()) {
    if (const std::string* problem = held_problem.exchange(nullptr)) {
      Notice({"CUDA is not traced: ", *problem});
    }
  }
  ++problem_checks;
  progress.Notify();
}

// Runs before the exit handlers that take CUDA down. Calls are recorded to the very end.
void OnExit() {
  if (!SessionIsOurs()) return;
  ReportHeldProblem();
  Tracer* current = tracer;
  if (current == nullptr) return;
  current->calls.NoteExit();
  current->detacher.Cancel();
  current->flusher.Stop(Flusher::Ending::kExit);
}

void EnableRecords(GpuRecords& records) {
  // Without per-thread buffers, threads that launch share a lock. Such buffers are the default from
  // 13.0.
  constexpr uint32_t kCuda12_3 = 21, kCuda13 = 130000;
  if (cupti.version >= kCuda12_3 && cupti.version < kCuda13) {
    uint8_t on = 1;
    size_t size = sizeof on;
    cupti.ActivitySetAttribute(CUPTI_ACTIVITY_ATTR_PER_THREAD_ACTIVITY_BUFFER, &size, &on);
  }
  CUptiResult error = cupti.ActivityRegisterCallbacks(OnBufferWanted, OnBufferFilled);
  std::string refused = "any GPU operation";
  if (error == CUPTI_SUCCESS) {
    refused.clear();
    for (const auto [kind, name] : records.Kinds()) {
      const CUptiResult result = cupti.ActivityEnable(kind);
      if (result == CUPTI_SUCCESS) continue;
      refused += (refused.empty() ? "" : ", ") + std::string(name);
      error = result;
    }
  }
  if (error == CUPTI_SUCCESS) return;
  records.has_gaps = true;
  Notice({"GPU operations are not all traced: CUPTI refused to record ", refused, ": ",
          cupti.Describe(error)});
}

void StartTracing(Recorder& recorder) {
  // Even if the rest fails there must be a trace, to say so.
  Channel* channel = recorder.NewChannel(ChannelUse::kGpu);
  if (channel == nullptr || recorder.Closed()) return;
  if (const char* call = other_client) {
    return Notice({"CUDA is not traced: the program has its own CUPTI client (it called ", call,
                   "), and CUPTI serves only one. Run without that profiler"});
  }
  driver = Driver::Find();
  if (auto refusal =
          ConnectToCupti(cupti, ThePlan().settings.cupti, driver.Version(), OnCallback)) {
    if (refusal->is_other_tool) return Notice({"CUDA is not traced: ", refusal->message});
    LogDebug({"CUPTI cannot be used, which matters only if CUDA starts"});
    held_since = SteadyNs();
    held_problem = new std::string(std::move(refusal->message));
    std::atexit(OnExit);
    return recorder.RequestBackgroundWork();
  }
  auto* created = new Tracer(*channel);
  created->records.ObserveClocks();
  tracer = created;

  // Versions before 12.2 do not have this domain.
  for (const CUpti_CallbackId id :
       {CUPTI_CBID_STATE_FATAL_ERROR, CUPTI_CBID_STATE_ERROR, CUPTI_CBID_STATE_WARNING}) {
    cupti.EnableCallback(1, cupti.subscriber, CUPTI_CB_DOMAIN_STATE, id);
  }
  EnableRecords(created->records);
  if (const CUptiResult result = created->calls.SetEnabled(true); result != CUPTI_SUCCESS) {
    Notice({"CUDA calls are not traced: CUPTI refused their callbacks: ", cupti.Describe(result)});
  }
  if (const int error = created->flusher.Start()) {
    return Notice({"CUDA is not traced: cannot start a thread: ", ErrorText(error)});
  }
  std::atexit(OnExit);
  if (stopped) created->flusher.Stop(Flusher::Ending::kStop);
}

bool IsInOurCupti(const void* function) {
  Dl_info theirs{}, ours{};
  dladdr(function, &theirs);
  dladdr(reinterpret_cast<const void*>(cupti.Subscribe), &ours);
  return theirs.dli_fbase == ours.dli_fbase;
}

void YieldTo(Tracer& current, const char* call, const void* function) {
  current.detacher.Cancel();
  if (current.flusher.Dead() || current.detacher.HasFinalised()) return;
  if (!stopped) {
    Notice({"CUDA tracing stopped early: the program started its own CUPTI client (it called ",
            call,
            "), and CUPTI serves only one. Later CUDA calls and GPU work are not in the trace; run "
            "without that profiler to have them"});
  }
  const bool is_at_rest = current.flusher.Stop(Flusher::Ending::kYield);
  current.flusher.Unsubscribe();
  current.flusher.Abandon();
  // Until our copy of CUPTI is finalised, it is the one tool that the driver serves.
  if (IsInOurCupti(function) || (is_at_rest && FinaliseNow(cupti, driver))) return;
  LogWarning(
      {"the program's client may fail: it uses another copy of CUPTI, and ours could not be "
       "finalised",
       is_at_rest ? "" : " without waiting for GPU work", ". Set GPROF_TRACE=-cuda"});
}

void Start() {
  const bool enabled = IsEnabled(Source::kCuda);
  if (enabled && ThePlan().process.has_captures) launch_log.SetCaptures(&capture_log);
  // Libraries that the program links run their constructors before ours has set the variable.
  if (enabled && !injected && Driver::Find().IsRunning()) {
    Notice(
        {"CUDA is not traced: a library started it before libgprof.so was initialised. Use "
         "`gpuprof record`, or set CUDA_INJECTION64_PATH to libgprof.so as well"});
  }
}

void DoBackgroundWork() {
  if (held_problem == nullptr) return;
  ReportHeldProblem();
  // Nothing tells us that CUDA has failed to start, so we look ever more seldom.
  const uint64_t now = SteadyNs();
  TheRecorder()->ScheduleBackgroundWork(now + 10 * kMillisecond + (now - held_since) / 4);
}

void Open() {
  if (CaptureLog* captures = launch_log.Captures()) captures->Open(MonotonicNs());
}

void Close() {
  if (CaptureLog* captures = launch_log.Captures()) captures->Close(MonotonicNs());
}

void Stop(format::Ending reason) {
  stopped = true;
  if (reason != format::Ending::kExit) ReportHeldProblem();
  Tracer* current = tracer;
  // At an exit, OnExit or the `flush` hook has flushed already.
  if (current == nullptr || reason == format::Ending::kExit) return;
  current->records.window_end = MonotonicNs();
  if (ThePlan().settings.detach && other_client == nullptr) current->detacher.Watch();
  current->flusher.Stop(Flusher::Ending::kStop);
}

void Flush(bool certain) {
  // The driver cannot be asked in a signal handler, so the writer does it.
  if (Recorder* recorder = held_problem != nullptr ? TheRecorder() : nullptr) {
    const uint64_t checks = problem_checks;
    recorder->RequestBackgroundWork();
    progress.WaitFor(200 * kMillisecond,
                     [&] { return problem_checks != checks || recorder->Closed(); });
  }
  Tracer* current = LiveTracer();
  if (current != nullptr && !current->flusher.Flush(certain) && certain) {
    StoreNotice({"the last GPU operations may be missing: CUPTI did not flush within 200 ms"});
  }
}

void ResetInChild() {
  tracer = nullptr;
  stopped = false;
  held_problem = nullptr;
  starting_thread = yielding_thread = 0;
  capture_log.Clear();
}

}  // namespace
}  // namespace gpuprof::cuda

namespace gpuprof {

constinit const SourceHooks kCudaHooks{.start = cuda::Start,
                                       .open = cuda::Open,
                                       .pause = cuda::Close,
                                       .stop = cuda::Stop,
                                       .flush = cuda::Flush,
                                       .reset_in_child = cuda::ResetInChild,
                                       .background_work = cuda::DoBackgroundWork};

std::optional<uint32_t> CudaStreamId(void* stream) {
  cuda::Tracer* current = cuda::stopped ? nullptr : cuda::LiveTracer();
  if (current == nullptr) return std::nullopt;
  return current->calls.StreamId(static_cast<CUstream>(stream));
}

void YieldCupti(const char* name, const void* function) {
  using namespace cuda;
  if (OwnThread::IsCurrent() || starting_thread == ThreadId() || yielding_thread == ThreadId())
    return;
  const ErrnoGuard errno_guard;
  // The timeout is for when this thread holds the loader's lock, which the thread that we wait for
  // may need.
  constexpr uint64_t kTimeout = 10 * kSecond;
  pid_t nobody = 0;
  if (!yielding_thread.compare_exchange_strong(nobody, ThreadId())) {
    progress.WaitFor(kTimeout, [] { return yielding_thread == 0; });
    return;
  }
  const char* none = nullptr;
  if (other_client.compare_exchange_strong(none, name)) {
    progress.WaitFor(kTimeout, [] { return starting_thread == 0; });
    Tracer* current = starting_thread == 0 && SessionIsOurs() ? tracer.load() : nullptr;
    if (current != nullptr) YieldTo(*current, name, function);
  }
  yielding_thread = 0;
  progress.Notify();
}

}  // namespace gpuprof

// Called by the driver, on the thread that starts CUDA, possibly before our constructor.
GPROF_EXPORT int InitializeInjection() {
  using namespace gpuprof;
  if (cuda::injected.exchange(true)) return 1;
  EnsureStarted();
  Recording();  // Starts a forked child that was waiting for its first event.
  Recorder* recorder = TheRecorder();
  if (!IsEnabled(Source::kCuda) || cuda::stopped || recorder == nullptr) return 1;
  const ErrnoGuard errno_guard;
  cuda::starting_thread = ThreadId();
  try {
    cuda::StartTracing(*recorder);
  } catch (const std::bad_alloc&) {
    Notice({"CUDA is not traced: out of memory"});
  }
  cuda::starting_thread = 0;
  cuda::progress.Notify();
  dlerror();
  return 1;
}
