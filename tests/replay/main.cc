// gpu-replay: runs a recording of a real GPU again, on the stand-ins, for a profiler to watch.
//
// Each recorded process and thread gets one of its own. Calls keep their callback ids, so those
// that only ask for state need GPROF_TRACE=+cuda-all. GPROF_CUPTI can name the stand-in for
// CUPTI 12. What no real program could do is changed:
// - A call that overlaps another on its thread goes to an extra thread.
// - A pushed range that does not nest becomes a start/end range.
// - A domain with no create record becomes the default domain.
// - An operation with no launch gets a correlation id that matches no call.
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <stdexcept>

#include "tests/replay/clock.h"
#include "tests/replay/player.h"
#include "tests/replay/synchronization.h"

namespace gpuprof::replay {
namespace {

constexpr const char* kUsage =
    "usage: GPROF_CLOCK=system LD_PRELOAD=libgprof.so gpu-replay [OPTION] FILE\n"
    "FILE is a Kineto JSON trace or an Nsight Systems SQLite export, plain or gzipped.\n"
    "--paced takes as long as the recording did.\n"
    "--infer-event-records gives events to the record calls that an export does not describe.\n";

// No program can end a call before it starts. Such GPU records stay: CUPTI does deliver them.
void DropBackwardEvents(Recording& recording) {
  const auto backward = [](const auto& event) { return event.end < event.start; };
  size_t dropped = 0;
  for (auto& [id, process] : recording.processes) {
    dropped +=
        std::erase_if(process.calls, backward) + std::erase_if(process.annotations, backward);
  }
  if (dropped == 0) return;
  std::fprintf(stderr, "gpu-replay: left out %zu calls or ranges that end before they start\n",
               dropped);
}

int64_t FirstTime(const Recording& recording) {
  constexpr int64_t kFarthest = int64_t{1}
                                << 61;  // 73 years, leaving room for the clocks' origins.
  int64_t first = standin::kNever;
  const auto scan = [&](const auto& events) {
    for (const auto& event : events) {
      const int64_t end = event.end == standin::kNever ? event.start : event.end;
      first = std::min({first, event.start, end});
      if (first < -kFarthest || std::max(event.start, end) > kFarthest) {
        throw std::runtime_error("a time is more than 73 years from zero");
      }
    }
  };
  for (const auto& [id, process] : recording.processes) {
    scan(process.calls);
    scan(process.annotations);
    scan(process.operations);
  }
  return first;
}

// Returns the first child's failure, if there is one.
int WaitFor(const std::vector<pid_t>& children) {
  int failure = 0;
  for (const pid_t child : children) {
    int status = 0;
    while (waitpid(child, &status, 0) < 0 && errno == EINTR) continue;
    if (failure == 0) failure = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
  }
  return failure;
}

int Replay(const char* path, bool infer_event_records) {
  Recording recording = ReadRecording(path);
  DropBackwardEvents(recording);
  std::erase_if(recording.processes, [](const auto& entry) {
    const Process& process = entry.second;
    return process.calls.empty() && process.annotations.empty() && process.operations.empty();
  });
  if (recording.processes.empty()) {
    std::fprintf(stderr, "gpu-replay: %s has no CUDA calls, GPU work or annotations\n", path);
    return 0;
  }
  if (infer_event_records) {
    for (auto& [id, process] : recording.processes) InferEventRecords(process);
  }
  StartClockAt(FirstTime(recording));
  // All children are forked before CUDA starts, and this process then plays the first itself.
  std::vector<pid_t> children;
  const auto first = recording.processes.begin();
  for (auto other = std::next(first); other != recording.processes.end(); ++other) {
    const pid_t child = fork();
    if (child < 0) throw std::runtime_error(std::string("fork: ") + std::strerror(errno));
    if (child == 0) {
      Play(other->second, recording.devices);
      return 0;
    }
    children.push_back(child);
  }
  Play(first->second, recording.devices);
  return WaitFor(children);
}

}  // namespace
}  // namespace gpuprof::replay

int main(int count, char** arguments) {
  const bool help = count == 2 && std::strcmp(arguments[1], "--help") == 0;
  const bool paced = count == 3 && std::strcmp(arguments[1], "--paced") == 0;
  const bool infer = count == 3 && std::strcmp(arguments[1], "--infer-event-records") == 0;
  if ((count != 2 && !paced && !infer) || help) {
    std::fputs(gpuprof::replay::kUsage, help ? stdout : stderr);
    return help ? 0 : 2;
  }
  if (paced) gpuprof::replay::KeepPace();
  const char* path = arguments[count - 1];
  try {
    return gpuprof::replay::Replay(path, infer);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "gpu-replay: %s: %s\n", path, error.what());
    return 1;
  }
}
