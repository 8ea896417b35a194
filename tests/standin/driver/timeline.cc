// Simulated time. Work gets its start and end when it is submitted; waiting for it really waits.
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <ctime>
#include <map>
#include <thread>

#include "tests/standin/driver/driver.h"
#include "tests/standin/settings.h"
#include "tests/standin/truth_log.h"

namespace gpuprof::standin {
namespace {

constexpr int64_t kLaunchLatency = 2'000;
constexpr int64_t kSecond = 1'000'000'000;

// Host functions that have not returned, by when they are due. One thread runs them in order.
class HostFunctions {
 public:
  // The caller holds the driver's lock.
  void Add(int64_t time, const std::function<void()>& function) {
    due_.emplace(time, function);
    earliest_ = due_.begin()->first;
    if (!std::exchange(running_, true)) std::thread([this] { Run(); }).detach();
  }

  bool DoneThrough(int64_t time) const { return earliest_ > time; }

 private:
  void Run() {
    auto lock = driver::Lock();
    while (!due_.empty()) {
      const auto next = due_.begin();
      const bool is_due = next->first <= Now();
      lock.unlock();
      is_due ? next->second() : SleepFor(50'000);
      lock.lock();
      if (is_due) due_.erase(next);
      earliest_ = due_.empty() ? kNever : due_.begin()->first;
    }
    running_ = false;
  }

  std::multimap<int64_t, std::function<void()>> due_;
  std::atomic<int64_t> earliest_ = kNever;
  bool running_ = false;
};

HostFunctions& PendingHostFunctions() {
  static auto& functions = *new HostFunctions;
  return functions;
}

std::string JsonTime(int64_t time) { return time == kNever ? "null" : std::to_string(time); }

std::string JsonList(const std::array<uint32_t, 3>& sizes) {
  return "[" + std::to_string(sizes[0]) + "," + std::to_string(sizes[1]) + "," +
         std::to_string(sizes[2]) + "]";
}

void Log(const Operation& operation) {
  constexpr std::array kKinds = {"kernel", "memcpy", "memset"};
  constexpr std::array kDirections = {"unknown", "HtoD", "DtoH", "HtoA", "AtoH", "AtoA",
                                      "AtoD",    "DtoA", "DtoD", "HtoH", "PtoP"};
  constexpr std::array kMemories = {"unknown", "pageable", "pinned",        "device",
                                    "array",   "managed",  "device_static", "managed_static"};
  LogLine line(kKinds.at(static_cast<size_t>(operation.kind)));
  line.AddJson("start", JsonTime(operation.start))
      .AddJson("end", JsonTime(operation.end))
      .Add("device", operation.device)
      .Add("context", operation.context)
      .Add("stream", operation.stream)
      .Add("correlation", operation.correlation)
      .Add("graph", operation.graph)
      .Add("graph_node", operation.graph_node);
  if (operation.kind == Operation::Kind::kKernel) {
    line.Add("name", operation.name)
        .AddJson("grid", JsonList(operation.grid))
        .AddJson("block", JsonList(operation.block))
        .Add("registers", operation.registers)
        .Add("shared", operation.static_shared_bytes + operation.dynamic_shared_bytes);
    return;
  }
  line.Add("bytes", operation.bytes)
      .Add("destination", kMemories.at(static_cast<size_t>(operation.destination)));
  if (operation.kind == Operation::Kind::kCopy) {
    line.Add("source", kMemories.at(static_cast<size_t>(operation.source)))
        .Add("direction", kDirections.at(static_cast<size_t>(operation.direction)));
  }
}

void InjectProcessFaults() {
  const Settings& settings = GetSettings();
  if (settings.exit_after + settings.kill_after + settings.close_fds_after == 0) return;
  static std::atomic<uint64_t> operations;
  const uint64_t count = ++operations;
  if (count == settings.close_fds_after) closefrom(3);
  if (count == settings.exit_after) _exit(0);
  if (count == settings.kill_after) kill(getpid(), SIGKILL);
}

}  // namespace

int64_t Now() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * kSecond + now.tv_nsec;
}

void SleepFor(int64_t nanoseconds) {
  const timespec span{nanoseconds / kSecond, nanoseconds % kSecond};
  nanosleep(&span, nullptr);
}

void Publish(const Operation& operation) {
  if (Logging()) Log(operation);
  if (Observer* observer = AttachedObserver()) observer->Submitted(operation);
  InjectProcessFaults();
}

namespace driver {

std::unique_lock<std::mutex> Lock() {
  static std::mutex mutex;
  return std::unique_lock(mutex);
}

// The null stream and the blocking streams of a context wait for each other.
int64_t ReadyAt(CUstream stream) {
  if (stream->non_blocking) return stream->free_at;
  CUstream null_stream = stream->context->null_stream;
  if (stream == null_stream) return stream->context->blocking_streams_free_at;
  return std::max(stream->free_at, null_stream->free_at);
}

void OccupyUntil(CUstream stream, int64_t time) {
  CUcontext context = stream->context;
  stream->free_at = std::max(stream->free_at, time);
  context->free_at = std::max(context->free_at, time);
  if (stream->non_blocking) return;
  context->blocking_streams_free_at = std::max(context->blocking_streams_free_at, time);
}

std::optional<int64_t> Submit(CUstream stream, const Work& work) {
  auto lock = Lock();
  if (stream->capture != nullptr) {
    Capture(stream->capture, work);
    return std::nullopt;
  }
  const int64_t start = std::max(Now() + kLaunchLatency, ReadyAt(stream));
  const int64_t end = work.duration >= kNever - start ? kNever : start + work.duration;
  OccupyUntil(stream, end);
  if (work.host_function) PendingHostFunctions().Add(start, work.host_function);
  lock.unlock();

  if (work.effect) work.effect();
  if (work.operation) {
    Operation operation = *work.operation;
    operation.start = start;
    operation.end = end;
    operation.device = stream->context->device;
    operation.context = stream->context_id;
    operation.stream = stream->id;
    operation.correlation = CurrentCorrelation();
    Publish(operation);
  }
  return end;
}

bool HasPassed(int64_t time) { return time <= Now() && PendingHostFunctions().DoneThrough(time); }

// Sleeps overshoot, so the last stretch is spun, as the real driver spins.
void WaitUntil(int64_t time) {
  constexpr int64_t kSpin = 60'000;
  for (int64_t left = time - Now(); left > 0; left = time - Now()) {
    if (left > kSpin) SleepFor(std::min(left - kSpin, kSecond));
  }
  while (!PendingHostFunctions().DoneThrough(time)) SleepFor(20'000);
}

void WaitFor(CUcontext context) {
  auto lock = Lock();
  const int64_t time = context->free_at;
  lock.unlock();
  WaitUntil(time);
}

}  // namespace driver
}  // namespace gpuprof::standin
