#include <gmock/gmock.h>

#include "tests/unit/viewer/times.h"
#include "tests/unit/viewer/trace_builder.h"

namespace gpuprof::test {
namespace {

using format::ThreadField;
using testing::HasSubstr;

constexpr uint32_t kMain = 100, kWorker = 101;
constexpr uint64_t kPeriod = 100;  // In milliseconds, as are all times here.

Function InScript(const std::string& name, uint32_t line) {
  return {name, "", line, "/home/me/app.py"};
}

// Requests come a period apart.
class Service : public TraceBuilder {
 public:
  void Begin(uint64_t time, uint64_t payload, uint64_t task, const std::string& name = "request") {
    Label label = Named(name);
    label.payload_type = PayloadType::kUnsigned;
    Fields fields{{Field::kPayload, payload}};
    if (task != 0) fields.emplace_back(Field::kTask, task);
    Add(Kind::kRangePush, time * kMs, label, fields);
  }
  void Finish(uint64_t time, uint64_t task) {
    Add(Kind::kRangePop, time * kMs, {}, task != 0 ? Fields{{Field::kTask, task}} : Fields{});
  }
  void Runs(uint64_t from, uint64_t to, const Functions& stack, uint64_t task = 0) {
    const uint64_t id = StackOf(stack);
    for (uint64_t ms = from + 1; ms <= to; ++ms) {
      Add(Kind::kSample, ms * kMs, {},
          {{Field::kStack, id}, {Field::kDuration, kMs}, {Field::kTask, task}});
    }
  }
  void Waits(uint64_t from, uint64_t to, const std::string& call, const Functions& stack,
             Fields fields = {}) {
    Label label = Named(call);
    label.api = Api::kPause;
    fields.emplace_back(Field::kDuration, (to - from) * kMs);
    fields.emplace_back(Field::kStack, StackOf(stack));
    Add(Kind::kOsCall, to * kMs, label, fields);
  }
};

std::string Ms(uint64_t count) { return std::to_string(count * kMs); }

// Two tasks in each period. In the first of every `every`, one of them blocks the loop.
std::string BlockedLoop(uint64_t every) {
  Service t;
  t.Thread(kMain);
  for (uint64_t i = 0; i < 100; ++i) {
    const uint64_t at = kPeriod * i, delay = i % every == every - 1 ? 60 : 0;
    t.Begin(at, 2 * i, 1);
    t.Begin(at, 2 * i + 1, 2);
    if (delay != 0)
      t.Waits(at, at + delay, "nanosleep", {InScript("audit", 7)}, {{Field::kTask, 2}});
    t.Waits(at + delay, at + delay + 5, "epoll_wait", {InScript("main", 20)});
    t.Finish(at + delay + 5, 1);
    t.Finish(at + delay + 5, 2);
    t.Waits(at + delay + 5, at + kPeriod, "epoll_wait", {InScript("main", 20)});
  }
  return t.Bytes(100 * kPeriod * kMs);
}

TEST(Tail, TellsTheTaskThatBlocksTheLoopFromItsVictim) {
  const std::string rows =
      Read(BlockedLoop(100), "tail",
           "payload duration_ns extra_ns state site caused_by work_ns event_loop_ns await_ns")
          .rows;
  const std::string times = " | " + Ms(65) + " | " + Ms(60) + " | ";
  EXPECT_EQ(rows, "198" + times + "event_loop | audit (app.py:7) | 199 | 0 | " + Ms(60) + " | " +
                      Ms(5) + "\n199" + times + "sleep | audit (app.py:7) | - | " + Ms(60) +
                      " | 0 | " + Ms(5) + "\n");
}

TEST(Tail, ARareCauseIsAFindingWithTheP99ThatItCosts) {
  const std::string trace = BlockedLoop(50);
  EXPECT_EQ(Read(trace, "advice", "rule site saving_ns").rows,
            "slow-requests | audit (app.py:7) | " + Ms(60) + "\n");
  EXPECT_THAT(Read(trace, "advice", "message").rows,
              HasSubstr("2 of 200 requests were sleeping here, and 2 more waited for the event"));
  EXPECT_EQ(Read(trace, "nvtx", "p99_ns").rows, Ms(65) + "\n");
}

TEST(Tail, AWaitAtAnotherLineOfTheFunctionIsAnotherCause) {
  Service t;
  t.Thread(kMain);
  for (uint64_t i = 0; i < 100; ++i) {
    const uint64_t at = kPeriod * i, rare = i % 20 == 19 ? 60 : 0, usual = i == 50 ? 9 : 4;
    t.Begin(at, i, 0);
    if (rare != 0) t.Waits(at, at + rare, "nanosleep", {InScript("infer", 18)});
    t.Waits(at + rare, at + rare + usual, "nanosleep", {InScript("infer", 19)});
    t.Finish(at + rare + usual, 0);
    t.Waits(at + rare + usual, at + kPeriod, "epoll_wait", {InScript("main", 20)});
  }
  EXPECT_THAT(Read(t.Bytes(100 * kPeriod * kMs), "advice", "site message").rows,
              HasSubstr("infer (app.py:18) | 5 of 100 requests were sleeping here."));
}

// The last in the queue is woken by a thread that came only after the sleep.
TEST(Tail, AllThatQueueForALockWaitForItsPresentHolder) {
  using format::ThreadField;
  constexpr uint32_t kQueued = 8, kSleeper = 200, kLatecomer = 300;
  Service t;
  for (uint64_t i = 0; i < 100; ++i) {
    const uint64_t at = kPeriod * i;
    t.Thread(kLatecomer);
    t.Begin(at + 60, 0, 0);
    t.Runs(at + 60, at + 61, {InScript("handle", 15)});
    t.Finish(at + 61, 0);
    if (i != 50) continue;
    t.Thread(kSleeper);
    t.Begin(at, 1, 0);
    t.Waits(at, at + 50, "nanosleep", {InScript("fetch", 5)});
    t.Finish(at + 50, 0);
    for (uint32_t n = 1; n <= kQueued; ++n) {
      const uint64_t end = at + (n == kQueued ? 61 : 49 + n);
      const auto field = n == 1 ? ThreadField::kWaker : ThreadField::kInferredWaker;
      t.Thread(kSleeper + n);
      t.Begin(at + n, 1 + n, 0);
      t.Waits(at + n, end, "sem_wait", {InScript("get", 9)},
              {{Field(field), n == kQueued ? kLatecomer : kSleeper + n - 1}});
      t.Finish(end, 0);
    }
  }
  std::string all;
  for (uint32_t n = 0; n <= kQueued; ++n) all += "fetch (app.py:5)\n";
  EXPECT_EQ(Read(t.Bytes(100 * kPeriod * kMs), "tail", "site").rows, all);
}

TEST(Tail, AnIdleServiceHasNoFinding) {
  EXPECT_EQ(Read(BlockedLoop(1000), "advice", "rule").rows, "");
  EXPECT_EQ(Read(BlockedLoop(1000), "tail", "payload").rows, "");
}

// Two threads each hand a request to one worker, which is slow in the last period. It takes them
// one after the other, or both at once.
std::string OneWorker(bool batches) {
  const Functions idle{InScript("work", 30), {"wait", "", 1, "/usr/lib/python3.11/threading.py"}};
  const Functions awaits{InScript("handle", 10), idle[1]};
  Service t;
  for (uint64_t i = 0; i < 20; ++i) {
    const uint64_t at = kPeriod * i + 1, first = at + (i == 19 ? 64 : 4);
    const uint64_t second = batches ? first : first + 4;
    t.Thread(kWorker);
    t.Waits(at - 1, at, "pthread_cond_wait", idle, {{ThreadField::kWaker, 1}});
    t.Runs(at, first - 4, {InScript("reload", 40)});
    t.Runs(first - 4, first, {InScript("infer", 50)});
    t.Runs(first, second, {InScript("infer", 51)});
    t.Waits(second, at + kPeriod - 1, "pthread_cond_wait", idle, {{ThreadField::kWaker, 1}});
    for (const auto& [tid, end] : {std::pair{1, first}, std::pair{2, second}}) {
      t.Thread(tid).Push(at * kMs, "request");
      t.Waits(at, end, "pthread_cond_wait", awaits, {{ThreadField::kWaker, kWorker}});
      t.Pop(end * kMs);
    }
  }
  return t.Bytes(21 * kPeriod * kMs);
}

TEST(Tail, FollowsRequestsThroughAQueue) {
  EXPECT_EQ(Read(OneWorker(false), "tail", "number state site caused_by work_ns queue_ns").rows,
            "39 | queue | reload (app.py:40) | 38 | " + Ms(4) + " | " + Ms(64) +
                "\n38 | running | reload (app.py:40) | - | " + Ms(64) + " | 0\n");
}

TEST(Tail, AllMembersOfABatchOwnIt) {
  const std::string row = "running | reload (app.py:40) | - | " + Ms(64) + "\n";
  EXPECT_EQ(Read(OneWorker(true), "tail", "state site caused_by work_ns").rows, row + row);
}

TEST(Tasks, GpuWorkBelongsToTheRangesOfItsOwnTask) {
  Label launch = Named("cudaLaunchKernel");
  launch.api = Api::kCudaRuntime;
  launch.role = Role::kLaunch;
  Service t;
  t.Push(0, "all");
  t.Begin(1, 7, 1, "a");
  t.Begin(2, 8, 2, "b");
  for (const uint64_t task : {1, 2}) {
    t.Add(Kind::kCallBegin, (2 + task) * kMs, launch, {{Field::kId, task}, {Field::kTask, task}});
    t.Add(Kind::kCallEnd, (2 + task) * kMs + 1);
  }
  t.Finish(5, 1);
  t.Finish(9, 2);
  t.Pop(10 * kMs).Kernel(5 * kMs, 6 * kMs, "k", 1).Kernel(6 * kMs, 8 * kMs, "k", 2);
  const std::string trace = t.Bytes(10 * kMs);
  EXPECT_EQ(Read(trace, "nvtx", "name total_ns gpu_ns").rows,
            "all | " + Ms(10) + " | " + Ms(3) + "\nb | " + Ms(7) + " | " + Ms(2) + "\na | " +
                Ms(4) + " | " + Ms(1) + "\n");
  EXPECT_EQ(Read(trace, "kernels", "range payload total_ns",
                 {.rows = {.by_range = true, .by_payload = true}})
                .rows,
            "b | 8 | " + Ms(2) + "\na | 7 | " + Ms(1) + "\n");
}

// A line compiles for 100 ms in the first of 20 steps, and in those of `again`.
std::string Training(std::initializer_list<uint64_t> again) {
  const Function step = InScript("train", 5);
  const Function compiler{"_compile", "", 1, "/v/site-packages/torch/_dynamo/convert_frame.py"};
  Service t;
  t.Thread(kMain);
  uint64_t now = 0;
  for (uint64_t i = 0; i < 20; ++i, now += 10) {
    if (i == 0 || std::ranges::count(again, i) != 0) {
      t.Runs(now, now + 100, {step, compiler});
      now += 100;
    }
    t.Runs(now, now + 5, {step});
    t.Runs(now + 5, now + 10, {InScript("train", 6)});
  }
  return t.Bytes(now * kMs);
}

TEST(Recompilation, IsAFindingOnlyAfterTheWarmUp) {
  EXPECT_EQ(Read(Training({}), "advice", "rule").rows, "");
  EXPECT_EQ(Read(Training({3, 12}), "advice", "rule site saving_ns").rows,
            "recompilation | train (app.py:5) | " + Ms(200) + "\n");
}

}  // namespace
}  // namespace gpuprof::test
