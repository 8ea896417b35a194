// Streams.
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

void AnnounceStream(CUstream stream,
                    void (Observer::*event)(const ContextInfo&, const StreamInfo&)) {
  Observer* observer = AttachedObserver();
  const auto context = Describe(stream->context);
  if (observer == nullptr || !context) return;
  (observer->*event)(*context, {stream, stream->id, stream->priority, stream->non_blocking});
}

void AnnounceOnce(CUstream stream) {
  if (!stream->announced && !stream->announced.exchange(true)) {
    AnnounceStream(stream, &Observer::StreamCreated);
  }
}

CUstream Create(unsigned flags, int priority) {
  const bool non_blocking = (flags & CU_STREAM_NON_BLOCKING) != 0;
  CUstream stream = driver::NewStream(driver::CurrentContext(), non_blocking, priority);
  AnnounceOnce(stream);
  return stream;
}

driver::Mark LastWork(CUstream stream) {
  const auto lock = Lock();
  driver::ForbidDuringCapture(stream);
  return driver::ReadyAt(stream);
}

}  // namespace

std::optional<uint32_t> StreamId(CUcontext context, CUstream stream, bool per_thread_stream) {
  CUstream found = ResolveOrNull(context, stream, per_thread_stream);
  if (found == nullptr || (context != nullptr && found->context != context)) return std::nullopt;
  return found->id != 0 ? std::optional(found->id) : std::nullopt;
}

CUstream DeclareStream(CUcontext context, const StreamInfo& stream, bool announce) {
  auto* declared =
      new CUstream_st{context, context->id, stream.id, stream.non_blocking, stream.priority};
  if (announce) AnnounceOnce(declared);
  return declared;
}

namespace driver {

CUstream NewStream(CUcontext context, bool non_blocking, int priority) {
  static std::atomic<uint32_t> next_id = 7;  // The first null stream's id on real devices.
  return new CUstream_st{context, context->id, next_id++, non_blocking, priority};
}

CUstream Resolve(CUstream stream) {
  CUstream found = ResolveOrNull(CurrentContext(), stream, PerThreadStream());
  Require(found != nullptr, CUDA_ERROR_INVALID_HANDLE);
  // A thread's default stream comes into being when it is first used.
  if (found != found->context->null_stream) AnnounceOnce(found);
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
  AnnounceStream(p.hStream, &Observer::StreamEnding);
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
  return driver::Readiness(LastWork(Resolve(p.hStream)).time);
}

void cuStreamSynchronize(const cuStreamSynchronize_params& p) {
  CUstream stream = Resolve(p.hStream);
  const driver::Mark last = LastWork(stream);
  driver::LogWait("stream", last);
  driver::WaitUntil(last.time);
  if (Observer* observer = AttachedObserver()) observer->Synchronized(stream->context, stream);
}

}  // namespace api
}  // namespace gpuprof::standin
