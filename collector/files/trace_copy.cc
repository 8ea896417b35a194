#include "collector/files/trace_copy.h"

#include <fcntl.h>

#include <cstdio>

#include "collector/base/system.h"

namespace gpuprof {
namespace {

constexpr size_t kChunkBytes = 256 << 10;  // A multiple of every page size.

void Unmap(std::string_view bytes) { munmap(const_cast<char*>(bytes.data()), bytes.size()); }

}  // namespace

TraceCopy::~TraceCopy() {
  if (!rest_.empty()) Unmap(rest_);
  if (is_ours_) file_.Remove();
}

int TraceCopy::Begin(const TraceOutput& trace, std::string last_frame, const std::string& path) {
  const format::File source(
      open(trace.Path().c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK));
  if (!source) return errno;
  void* start = mmap(nullptr, trace.Size(), PROT_READ, MAP_PRIVATE, source.Get(), 0);
  if (start == MAP_FAILED) return errno;
  madvise(start, trace.Size(), MADV_DONTFORK);
  rest_ = {static_cast<const char*>(start), trace.Size()};
  last_frame_ = std::move(last_frame);
  if (const int error = file_.CreateAt(path)) return error;
  is_ours_ = true;
  // The trace itself must be able to go on afterwards.
  return file_.HasRoomFor(2 * rest_.size() + last_frame_.size()) ? 0 : ENOSPC;
}

int TraceCopy::Continue(uint64_t deadline) {
  while (!rest_.empty()) {
    const std::string_view chunk = rest_.substr(0, kChunkBytes);
    if (const int error = file_.Append(chunk)) return error;
    Unmap(chunk);
    rest_.remove_prefix(chunk.size());
    if (!rest_.empty() && SteadyNs() >= deadline) return 0;
  }
  return file_.Append(std::exchange(last_frame_, {}));
}

int TraceCopy::Publish(const std::string& path) {
  file_.Close();
  if (rename(file_.Path().c_str(), path.c_str()) != 0) return errno;
  is_ours_ = false;
  return 0;
}

}  // namespace gpuprof
