#include "viewer-export/read/launch_join.h"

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
  if (call.correlation != 0) calls_.Add(call);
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

Sorter<LaunchJoin::Joined> LaunchJoin::Join(Window window) {
  calls_.Sort();
  operations_.Sort();
  Sorter<Joined> joined;
  const auto join_through = [&](uint64_t correlation, const Call& launch) {
    bool any = false;
    for (; const Operation* operation = operations_.Front(); operations_.Pop()) {
      if (operation->correlation > correlation) break;
      if (window.Contains(operation->start)) joined.Add({*operation, launch});
      any = true;
    }
    return any;
  };

  while (calls_.Front() != nullptr) {
    const Call launch = TakeLaunch();
    join_through(launch.correlation - 1, {});
    const bool reported = join_through(launch.correlation, launch);
    if (!reported && StartsGpuWork(launch) && window.Contains(launch.Start())) {
      joined.Add({{}, launch});
    }
  }
  join_through(UINT64_MAX, {});
  return joined;
}

uint64_t LaunchJoin::Finish(Window window, Observer& output) {
  Sorter<Joined> joined = Join(window);
  *this = {};
  uint64_t not_reported = 0;
  for (joined.Sort(); const Joined* next = joined.Front(); joined.Pop()) {
    if (next->operation.label != nullptr) {
      output.OnOperation(next->operation, next->launch.label != nullptr ? &next->launch : nullptr);
    } else {
      output.OnUnreportedLaunch(next->launch);
      ++not_reported;
    }
  }
  return not_reported;
}

}  // namespace gpuprof
