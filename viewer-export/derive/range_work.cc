#include "viewer-export/derive/range_work.h"

namespace gpuprof {

void GpuWorkByStream::Add(const StreamWork& work) {
  const auto at = std::ranges::lower_bound(streams, work.stream, {}, &StreamWork::stream);
  if (at == streams.end() || at->stream != work.stream) {
    streams.insert(at, work);
  } else {
    at->Add(work);
  }
}

void LaunchedWork::OnOperation(const Operation& operation, const Call* launch) {
  if (!trace_.is_demanded) return;
  const Stream stream{operation.label->device, operation.label->StreamOrDefault()};
  const auto [index, is_new] = trace_.stream_indexes.try_emplace(stream, trace_.streams.size());
  if (is_new) trace_.streams.push_back(stream);
  if (launch == nullptr) return;

  std::optional<Launch>& latest = trace_.latest;
  if (!latest || latest->position != launch->begin || latest->work.stream != index->second) {
    if (latest) trace_.launches.Add(*latest);
    latest = Launch{launch->begin, {{}, index->second}};
  }
  latest->work.Add(
      {static_cast<uint64_t>(operation.end - operation.start), operation.start, operation.end});
}

// Unless they were demanded, they stay unsorted, and so reading them breaks an invariant.
void LaunchedWork::End() {
  if (trace_.latest) trace_.launches.Add(*trace_.latest);
  if (trace_.is_demanded) trace_.launches.Sort();
}

}  // namespace gpuprof
