// Streams and events.
#include <unistd.h>

#include <map>

#include "tests/standin/driver/driver.h"

namespace gpuprof::standin {
namespace {

using driver::Lock;
using driver::Resolve;

CUstream PerThreadStreamOf(CUcontext context) {
  thread_local CUstream last = nullptr;
  if (last != nullptr && last->context_id == context->id) return last;
  static auto& streams = *new std::map<std::pair<pid_t, uint32_t>, CUstream>;
  const auto lock = Lock();
  CUstream& stream = streams[{gettid(), context->id}];
  if (stream == nullptr) stream = driver::NewStream(context, false, 0);
  return last = stream;
}

CUstream ResolveOrNull(CUcontext context, CUstream stream, bool per_thread_stream) {
  if (stream == nullptr) stream = per_thread_stream ? CU_STREAM_PER_THREAD : CU_STREAM_LEGACY;
  if (stream != CU_STREAM_LEGACY && stream != CU_STREAM_PER_THREAD) {
    const bool live = stream->live && stream->context->live;
    return live && stream->context_id == stream->context->id ? stream : nullptr;
  }
  if (context == nullptr || !context->live) return nullptr;
  return stream == CU_STREAM_LEGACY ? context->null_stream.load() : PerThreadStreamOf(context);
}

void Announce(CUstream stream, void (Observer::*event)(const ContextInfo&, const StreamInfo&)) {
  Observer* observer = AttachedObserver();
  const auto context = Describe(stream->context);
  if (observer == nullptr || !context) return;
  (observer->*event)(*context, {stream, stream->id, stream->priority, stream->non_blocking});
}

CUstream Create(unsigned flags, int priority) {
  const bool non_blocking = (flags & CU_STREAM_NON_BLOCKING) != 0;
  CUstream stream = driver::NewStream(driver::CurrentContext(), non_blocking, priority);
  Announce(stream, &Observer::StreamCreated);
  return stream;
}

int64_t FinishTime(CUstream stream) {
  const auto lock = Lock();
  driver::ForbidDuringCapture(stream);
  return driver::ReadyAt(stream);
}

// An event that was never recorded counts as complete.
int64_t FinishTime(CUevent event) {
  Require(event != nullptr, CUDA_ERROR_INVALID_HANDLE);
  const auto lock = Lock();
  return event->time.value_or(0);
}

void Record(CUevent event, CUstream stream) {
  Require(event != nullptr, CUDA_ERROR_INVALID_HANDLE);
  const auto lock = Lock();
  event->capture = stream->capture;
  if (stream->capture == nullptr) event->time = std::max(Now(), driver::ReadyAt(stream));
}

CUresult Readiness(int64_t time) {
  return driver::HasPassed(time) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

}  // namespace

std::optional<uint32_t> StreamId(CUcontext context, CUstream stream, bool per_thread_stream) {
  CUstream found = ResolveOrNull(context, stream, per_thread_stream);
  if (found == nullptr || (context != nullptr && found->context != context)) return std::nullopt;
  return found->id;
}

namespace driver {

CUstream NewStream(CUcontext context, bool non_blocking, int priority) {
  static std::atomic<uint32_t> next_id = 7;  // The first null stream's id on real devices.
  return new CUstream_st{context, context->id, next_id++, non_blocking, priority};
}

CUstream Resolve(CUstream stream) {
  CUstream found = ResolveOrNull(CurrentContext(), stream, PerThreadStream());
  Require(found != nullptr, CUDA_ERROR_INVALID_HANDLE);
  return found;
}

}  // namespace driver

namespace api {

void cuStreamCreate(const cuStreamCreate_params& p) { *p.phStream = Create(p.Flags, 0); }

void cuStreamCreateWithPriority(const cuStreamCreateWithPriority_params& p) {
  *p.phStream = Create(p.flags, p.priority);
}

void cuStreamDestroy_v2(const cuStreamDestroy_v2_params& p) {
  Require(Resolve(p.hStream) == p.hStream, CUDA_ERROR_INVALID_HANDLE);
  Announce(p.hStream, &Observer::StreamEnding);
  p.hStream->live = false;
}

void cuStreamGetPriority(const cuStreamGetPriority_params& p) {
  *p.priority = Resolve(p.hStream)->priority;
}

void cuStreamGetFlags(const cuStreamGetFlags_params& p) {
  *p.flags = Resolve(p.hStream)->non_blocking ? CU_STREAM_NON_BLOCKING : CU_STREAM_DEFAULT;
}

void cuStreamGetId(const cuStreamGetId_params& p) { *p.streamId = Resolve(p.hStream)->id; }

void cuCtxGetStreamPriorityRange(const cuCtxGetStreamPriorityRange_params& p) {
  if (p.leastPriority != nullptr) *p.leastPriority = 0;
  if (p.greatestPriority != nullptr) *p.greatestPriority = -5;
}

CUresult cuStreamQuery(const cuStreamQuery_params& p) {
  return Readiness(FinishTime(Resolve(p.hStream)));
}

void cuStreamSynchronize(const cuStreamSynchronize_params& p) {
  CUstream stream = Resolve(p.hStream);
  driver::WaitUntil(FinishTime(stream));
  if (Observer* observer = AttachedObserver()) observer->Synchronized(stream->context, stream);
}

void cuStreamWaitEvent(const cuStreamWaitEvent_params& p) {
  Require(p.hEvent != nullptr, CUDA_ERROR_INVALID_HANDLE);
  CUstream stream = Resolve(p.hStream);
  const auto lock = Lock();
  if (CUgraph graph = p.hEvent->capture) {
    // Waiting for a captured event draws the stream into the capture.
    Require(!graph->capturing_streams.empty());
    if (std::exchange(stream->capture, graph) == nullptr)
      graph->capturing_streams.push_back(stream);
  } else {
    driver::OccupyUntil(stream, p.hEvent->time.value_or(0));
  }
}

void cuEventCreate(const cuEventCreate_params& p) { *p.phEvent = new CUevent_st{p.Flags}; }

void cuEventDestroy_v2(const cuEventDestroy_v2_params& p) {
  Require(p.hEvent != nullptr, CUDA_ERROR_INVALID_HANDLE);
  delete p.hEvent;
}

void cuEventRecord(const cuEventRecord_params& p) { Record(p.hEvent, Resolve(p.hStream)); }

void cuEventRecordWithFlags(const cuEventRecordWithFlags_params& p) {
  Record(p.hEvent, Resolve(p.hStream));
}

CUresult cuEventQuery(const cuEventQuery_params& p) { return Readiness(FinishTime(p.hEvent)); }

void cuEventSynchronize(const cuEventSynchronize_params& p) {
  driver::WaitUntil(FinishTime(p.hEvent));
}

CUresult cuEventElapsedTime_v2(const cuEventElapsedTime_v2_params& p) {
  const int64_t start = FinishTime(p.hStart);
  const int64_t end = FinishTime(p.hEnd);
  const bool timed = ((p.hStart->flags | p.hEnd->flags) & CU_EVENT_DISABLE_TIMING) == 0;
  Require(timed && start != 0 && end != 0, CUDA_ERROR_INVALID_HANDLE);
  if (!driver::HasPassed(std::max(start, end))) return CUDA_ERROR_NOT_READY;
  *p.pMilliseconds = static_cast<float>(static_cast<double>(end - start) / 1e6);
  return CUDA_SUCCESS;
}

}  // namespace api
}  // namespace gpuprof::standin
