#include "viewer-export/join/launch_join.h"

#include <algorithm>

namespace gpuprof {
namespace {

bool StartsGpuWork(const Call& call) {
  using enum format::Role;
  const format::Role role = call.label->role;
  return (role == kLaunch || role == kGraphLaunch || role == kCopy || role == kSet) &&
         !call.label->captured && call.result == 0;
}

}  // namespace

void LaunchJoin::Add(const Call& call) {
  // Not only launches: a call such as cudaMallocManaged can own operations too.
  if (call.correlation != CorrelationId::kNone) calls_.Add(call);
}

// Of calls that share an id, the launch is the outermost that starts GPU work.
Call LaunchJoin::TakeLaunch() {
  Call launch = *calls_.Front();
  for (calls_.Pop(); const Call* call = calls_.Front(); calls_.Pop()) {
    if (call->correlation != launch.correlation) break;
    if (!StartsGpuWork(launch) && StartsGpuWork(*call)) launch = *call;
  }
  return launch;
}

void LaunchJoin::TakeOperations(CorrelationId correlation, std::vector<Operation>& taken) {
  // Far above any graph's nodes. Operations without a launch may be many more, and share the id 0.
  const size_t most = correlation == CorrelationId::kNone ? 1 : 1 << 20;
  taken.clear();
  for (; const Operation* operation = operations_.Front(); operations_.Pop()) {
    if (operation->correlation != correlation || taken.size() == most) break;
    taken.push_back(*operation);
  }
}

Sorter<LaunchJoin::Joined> LaunchJoin::Join(Window window, EventHandler& output) {
  calls_.Sort();
  operations_.Sort();
  graphs_.Sort();
  streams_.Sort();
  Sorter<Joined> joined;
  std::vector<Operation> operations;
  std::map<std::pair<DeviceId, StreamId>, RunTime>
      earlier_ends;  // Of work that reaches into the window.
  RunTime last_end = RunTime::kMin;
  while (calls_.Front() != nullptr || operations_.Front() != nullptr) {
    const Call* call = calls_.Front();
    const Operation* next = operations_.Front();
    const bool has_call =
        next == nullptr || (call != nullptr && call->correlation <= next->correlation);
    const Call launch = has_call ? TakeLaunch() : Call{.correlation = next->correlation};
    TakeOperations(launch.correlation, operations);
    graphs_.Join(launch.correlation, has_call ? &launch : nullptr, operations, window, output);
    streams_.Join(launch.correlation, has_call ? &launch : nullptr, operations, window, output);
    for (const Operation& operation : operations) {
      const RunTime launched = has_call ? launch.Start() : operation.start;
      if (window.ContainsWork(operation.start, launched)) {
        joined.Add({operation, launch});
        last_end = std::max(last_end, operation.end);
      } else if (window.by_launch && launched < window.from && operation.end > window.from) {
        RunTime& end = earlier_ends[{operation.label->device, operation.label->StreamOrDefault()}];
        end = std::max(end, operation.end);
      }
    }
    if (operations.empty() && StartsGpuWork(launch) && window.Contains(launch.Start())) {
      joined.Add({{}, launch});
    }
  }
  // What outlasts all of the window's work, as a persistent kernel does, runs beside it.
  for (const auto& [stream, end] : earlier_ends) {
    if (end < last_end) earlier_work_[stream.first] = std::max(earlier_work_[stream.first], end);
  }
  calls_.Clear();
  operations_.Clear();
  return joined;
}

LaunchJoin::Oddities LaunchJoin::Finish(Window window, EventHandler& output) {
  Sorter<Joined> joined = Join(window, output);
  Oddities odd;
  for (joined.Sort(); const Joined* next = joined.Front(); joined.Pop()) {
    const Call* launch = next->launch.label != nullptr ? &next->launch : nullptr;
    if (next->operation.label == nullptr) {
      output.OnUnreportedLaunch(next->launch);
      ++odd.unreported;
      continue;
    }
    if (launch != nullptr && next->operation.start < launch->Start()) {
      ++odd.early;
      odd.earliest = std::max(odd.earliest, launch->Start() - next->operation.start);
    }
    output.OnOperation(next->operation, launch);
  }
  return odd;
}

}  // namespace gpuprof
