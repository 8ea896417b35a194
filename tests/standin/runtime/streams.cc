// Streams and events, whose handles and flags are the driver's.
#include "tests/standin/runtime/runtime.h"

namespace gpuprof::standin::api {

using runtime::Check;

void cudaStreamCreate(const cudaStreamCreate_v3020_params& p) {
  Check(::cuStreamCreate(p.pStream, 0));
}

void cudaStreamCreateWithFlags(const cudaStreamCreateWithFlags_v5000_params& p) {
  Check(::cuStreamCreate(p.pStream, p.flags));
}

void cudaStreamCreateWithPriority(const cudaStreamCreateWithPriority_v5050_params& p) {
  Check(::cuStreamCreateWithPriority(p.pStream, p.flags, p.priority));
}

void cudaStreamDestroy(const cudaStreamDestroy_v5050_params& p) {
  Check(::cuStreamDestroy(p.stream));
}

void cudaStreamGetPriority(const cudaStreamGetPriority_v5050_params& p) {
  Check(::cuStreamGetPriority(p.hStream, p.priority));
}

void cudaStreamGetFlags(const cudaStreamGetFlags_v5050_params& p) {
  Check(::cuStreamGetFlags(p.hStream, p.flags));
}

void cudaStreamGetId(const cudaStreamGetId_v12000_params& p) {
  Check(::cuStreamGetId(p.hStream, p.streamId));
}

void cudaDeviceGetStreamPriorityRange(const cudaDeviceGetStreamPriorityRange_v5050_params& p) {
  Check(::cuCtxGetStreamPriorityRange(p.leastPriority, p.greatestPriority));
}

CUresult cudaStreamQuery(const cudaStreamQuery_v3020_params& p) {
  return ::cuStreamQuery(p.stream);
}

void cudaStreamSynchronize(const cudaStreamSynchronize_v3020_params& p) {
  Check(::cuStreamSynchronize(p.stream));
}

void cudaStreamWaitEvent(const cudaStreamWaitEvent_v3020_params& p) {
  Check(::cuStreamWaitEvent(p.stream, p.event, p.flags));
}

void cudaStreamAddCallback(const cudaStreamAddCallback_v5000_params& p) {
  Check(::cuStreamAddCallback(p.stream, reinterpret_cast<CUstreamCallback>(p.callback), p.userData,
                              p.flags));
}

void cudaEventCreate(const cudaEventCreate_v3020_params& p) { Check(::cuEventCreate(p.event, 0)); }

void cudaEventCreateWithFlags(const cudaEventCreateWithFlags_v3020_params& p) {
  Check(::cuEventCreate(p.event, p.flags));
}

void cudaEventDestroy(const cudaEventDestroy_v3020_params& p) { Check(::cuEventDestroy(p.event)); }

void cudaEventRecord(const cudaEventRecord_v3020_params& p) {
  Check(::cuEventRecord(p.event, p.stream));
}

void cudaEventRecordWithFlags(const cudaEventRecordWithFlags_v11010_params& p) {
  Check(::cuEventRecordWithFlags(p.event, p.stream, p.flags));
}

CUresult cudaEventQuery(const cudaEventQuery_v3020_params& p) { return ::cuEventQuery(p.event); }

void cudaEventSynchronize(const cudaEventSynchronize_v3020_params& p) {
  Check(::cuEventSynchronize(p.event));
}

CUresult cudaEventElapsedTime(const cudaEventElapsedTime_v12080_params& p) {
  return ::cuEventElapsedTime(p.ms, p.start, p.end);
}

}  // namespace gpuprof::standin::api
