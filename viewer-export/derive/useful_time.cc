#include "viewer-export/derive/useful_time.h"

#include "viewer-export/model/mpi_calls.h"

namespace gpuprof {

void UsefulTime::Begin(const TraceContext& context) {
  const Window window = job_.reading.WindowOf(context.trace.process.rank);
  trace_ = {&context, window, window.IsWholeRun() && context.captures->IsAllTheTime()};
}

void UsefulTime::OnCommunication(const Communication& communication) {
  const Call& call = communication.call;
  if (call.label->api == format::Api::kNccl) return;
  if (mpi::IsInFamily(call.label->name, "MPI_Init")) {
    trace_.initialised = call.end;
  } else if (mpi::IsInFamily(call.label->name, "MPI_Finalize")) {
    trace_.finalising = call.Start();
  } else if (!IsStartingUp(call.tid) ||
             std::ranges::any_of(communication.transfers, &Transfer::IsAwaited)) {
    AddCalls(call, call.end - call.Start());
  }
}

// Without MPI_Init, the ranks wait for each other's start-up in a thread's first transfer.
bool UsefulTime::IsStartingUp(Tid tid) const {
  return trace_.is_whole_life && !trace_.initialised && !trace_.threads.contains(tid);
}

void UsefulTime::AddCalls(const Call& call, uint64_t time) {
  const bool ends_start_up = IsStartingUp(call.tid);
  const auto [found, is_first] = trace_.threads.try_emplace(call.tid);
  Lane& thread = found->second;
  thread.end = std::max(thread.end, call.end);
  if (is_first) thread.start = call.end;
  if (ends_start_up) return;
  thread.communication +=
      std::min<uint64_t>(time, std::max<int64_t>(trace_.window.Clamp(call.end) - call.Start(), 0));
}

void UsefulTime::OnOperation(const Operation& operation, const Call* /*launch*/) {
  Lane& gpu = trace_.gpu;
  const RunTime end = trace_.window.by_launch ? operation.end : trace_.window.Clamp(operation.end);
  if (!trace_.is_whole_life) gpu.start = std::min(gpu.start, operation.start);
  gpu.end = std::max(gpu.end, end);
  if (kernels_.Has(operation)) {
    gpu.start = std::min(gpu.start, end);
    gpu.communication += end - operation.start;
    return;
  }
  const RunTime start = std::max({operation.start, gpu.start, trace_.computing_until});
  if (start >= end) return;
  trace_.computing += end - start;
  trace_.computing_until = end;
}

std::optional<UsefulTime::Phase> UsefulTime::MainPhase() const {
  if (trace_.threads.empty() && !trace_.initialised) return std::nullopt;
  const Tid main = MainThreadOf(trace_.context->trace.process.pid);
  const auto chosen = std::ranges::max_element(trace_.threads, {}, [&](const auto& thread) {
    const uint64_t time = thread.second.communication;
    return std::pair(thread.first == main && time != 0, time);
  });
  const Window& recorded = trace_.context->recorded;
  const bool has_calls = chosen != trace_.threads.end();
  const Lane calls =
      has_calls && trace_.is_whole_life ? chosen->second : Lane{recorded.from, recorded.to};
  const RunTime start = recorded.Clamp(trace_.initialised.value_or(calls.start));
  const RunTime end = trace_.finalising.value_or(trace_.initialised ? recorded.to : calls.end);
  return Phase{has_calls ? chosen->first : main, start, std::max(start, recorded.Clamp(end))};
}

void UsefulTime::End() {
  const Rank rank = trace_.context->trace.process.rank;
  const Captures& captures = *trace_.context->captures;
  if (const Lane& gpu = trace_.gpu; gpu.communication != 0) {
    const uint64_t elapsed = captures.RecordedBetween(gpu.start, gpu.end);
    Keep(rank, {true, gpu.communication, elapsed, std::min(trace_.computing, elapsed)});
  } else if (const std::optional<Phase> phase = MainPhase()) {
    const auto thread = trace_.threads.find(phase->tid);
    const uint64_t time = thread == trace_.threads.end() ? 0 : thread->second.communication;
    const uint64_t elapsed = captures.RecordedBetween(phase->start, phase->end);
    Keep(rank, {false, time, elapsed, elapsed - std::min(time, elapsed)});
  }
}

void UsefulTime::Keep(Rank rank, const UsefulShare& share) {
  ranks_[rank] = std::max(ranks_[rank], share);
}

void UsefulTime::Merge(Fact& other) {
  for (const auto& [rank, share] : static_cast<UsefulTime&>(other).ranks_) Keep(rank, share);
}

}  // namespace gpuprof
