#include "inject/cuda/stream_captures.h"

#include "collector/base/system.h"

namespace gpuprof::cuda {
namespace {

// Every thread's own stream has the same handle.
const void* KeyOf(CUstream stream) {
  static GPROF_THREAD_LOCAL char own_stream = 0;
  return stream == CU_STREAM_PER_THREAD ? static_cast<void*>(&own_stream) : stream;
}

}  // namespace

void StreamCaptures::Begin(CUstream stream) {
  const std::lock_guard lock(mutex_);
  streams_[KeyOf(stream)] = KeyOf(stream);
  origins_.insert(KeyOf(stream));
  open_stream_captures = origins_.size();
}

void StreamCaptures::End(CUstream stream) {
  if (!AnyStreamCaptureIsOpen()) return;
  const std::lock_guard lock(mutex_);
  if (origins_.erase(KeyOf(stream)) == 0) return;
  const auto is_part = [&](const auto& entry) { return entry.second == KeyOf(stream); };
  std::erase_if(streams_, is_part);
  std::erase_if(events_, is_part);
  open_stream_captures = origins_.size();
}

bool StreamCaptures::Record(CUstream stream, CUevent event) {
  if (!AnyStreamCaptureIsOpen()) return false;
  const std::lock_guard lock(mutex_);
  const auto found = streams_.find(KeyOf(stream));
  if (found == streams_.end()) {
    events_.erase(event);
    return false;
  }
  events_[event] = found->second;
  return true;
}

bool StreamCaptures::Wait(CUstream stream, CUevent event) {
  if (!AnyStreamCaptureIsOpen()) return false;
  const std::lock_guard lock(mutex_);
  if (const auto found = events_.find(event); found != events_.end()) {
    streams_.try_emplace(KeyOf(stream), found->second);
  }
  return streams_.contains(KeyOf(stream));
}

bool StreamCaptures::HoldsKnown(CUstream stream) {
  const std::lock_guard lock(mutex_);
  return streams_.contains(KeyOf(stream));
}

}  // namespace gpuprof::cuda
