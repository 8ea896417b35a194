// The `last` report, and the join of NCCL's calls to their kernels.
#include <gmock/gmock.h>

#include "tests/unit/viewer/times.h"
#include "tests/unit/viewer/trace_builder.h"
#include "viewer-export/export/tables/table_writers.h"
#include "viewer-export/job/runs.h"

namespace gpuprof::test {
namespace {

using testing::HasSubstr;
using testing::StartsWith;

std::vector<TraceBuilder> Ranks(uint32_t count) {
  std::vector<TraceBuilder> ranks(count);
  for (uint32_t rank = 0; rank < count; ++rank) {
    ranks[rank].process.rank = static_cast<Rank>(rank);
    ranks[rank].process.pid = Pid{1};
    ranks[rank].process.world_size = count;
    ranks[rank].process.run_is_shared = true;
  }
  return ranks;
}

std::vector<std::string> KilledAt(uint64_t time, std::vector<TraceBuilder> ranks) {
  std::vector<std::string> traces;
  traces.reserve(ranks.size());
  for (TraceBuilder& rank : ranks) {
    rank.Thread(1).Add(Kind::kMark, time, Named("end")).AliveAt(time);
    traces.push_back(rank.Bytes(0));
  }
  return traces;
}

std::string Outline(const std::vector<std::string>& traces) {
  Notes notes;
  const SummaryOptions options{.reports = {ReportNamed("last")}, .tables = {.limit = 40}};
  Table table = Summarize(OpenJob(traces, options.NeededPasses()), options, notes).tables.at(0);
  table.title = "";
  std::string text;
  const auto output = StringOutput(text);
  WriteText(table, 80, *output);
  output->Finish();
  return text;
}

Functions StackIn(const std::string& function) {
  return {{"main", "/src/app.c", 9}, {function, "/src/app.c", 5}};
}

Label OfApi(const std::string& name, Api api) {
  Label label = Named(name);
  label.api = api;
  return label;
}

void Block(TraceBuilder& trace, uint64_t since, const std::string& function) {
  trace.Add(Kind::kBlocked, since + 50 * kMs, OfApi("[blocked]", Api::kBlocked),
            {{Field::kDuration, 50 * kMs}, {Field::kStack, trace.StackOf(StackIn(function))}});
}

TEST(Last, GroupsRanksAndIdleThreads) {
  auto ranks = Ranks(8);
  for (uint32_t rank = 0; rank < 8; ++rank) {
    TraceBuilder& t = ranks[rank];
    t.Mpi(10, 20, "MPI_Allreduce", {{TransferType::kSynchronising, 811}}, StackIn("step"));
    if (rank == 3) Block(t, kSecond, "load_batch");
    if (rank != 3)
      t.Mpi(2 * kSecond, 0, "MPI_Allreduce", {{TransferType::kSynchronising, 812}},
            StackIn("step"));
    for (uint32_t tid = 2; tid < 12; ++tid) Block(t.Thread(tid), 0, "idle");
  }
  EXPECT_EQ(Outline(KilledAt(5 * kSecond, ranks)),
            R"(ranks 0-2,4-7 in MPI_Allreduce #812; rank 3 in load_batch
Odd one out: rank 3, in no MPI or NCCL call.

ranks 0-2,4-7 in MPI_Allreduce #812 for 3.00 s
  stack of rank 0, thread 1:
    step (app.c:5)
    main (app.c:9)

rank 3 in load_batch for 4.00 s
  is blocked
  latest collective: MPI_Allreduce #811
  stack of rank 3, thread 1:
    load_batch (app.c:5)
    main (app.c:9)

Other threads
  80 threads of ranks 0-7 blocked in idle (app.c:5)
)");
}

TEST(Last, SaysWhomReceivesWaitFor) {
  const auto posted = [](std::optional<uint32_t> peer, Kind kind = Kind::kTransferStart) {
    return Part{
        .type = TransferType::kReceive, .number = 1, .peer = peer, .kind = kind, .blocking = false};
  };
  auto ranks = Ranks(4);
  ranks[0].Mpi(10, 0, "MPI_Recv", {{.type = TransferType::kReceive, .peer = 1, .tag = 7}});
  ranks[1].Mpi(10, 20, "MPI_Irecv", {posted({})}).Mpi(20, 30, "MPI_Irecv", {posted(2)});
  ranks[1]
      .Mpi(30, 40, "MPI_Waitany", {posted(3, Kind::kTransferEnd)})
      .Mpi(50, 0, "MPI_Waitany", {});
  ranks[2].Mpi(10, 20, "MPI_Ibarrier",
               {{.type = TransferType::kSynchronising, .number = 4, .blocking = false}});
  for (const uint64_t end : {200, 300}) {
    ranks[2].Add(Kind::kPolls, end, OfApi("MPI_Test", Api::kMpi),
                 {{Field::kDuration, 90}, {Field::kCount, 5}});
  }
  ranks[3].Mpi(10, 0, "MPI_Ssend", {{TransferType::kSend, 1, 0}});
  EXPECT_EQ(Read(KilledAt(1000, ranks), "last", "rank state name waits_for since_ns").rows,
            "0 | mpi | MPI_Recv | from rank 1 (tag 7) | 10\n"
            "1 | mpi | MPI_Waitany | from rank 2 (tag 0) | 50\n"
            "2 | polling | MPI_Test | for MPI_Ibarrier #4 | 110\n"
            "3 | mpi | MPI_Ssend | to rank 0 (tag 0) | 10\n");
}

TEST(Last, StaysShortForAThousandRanksThatWaitForEachOther) {
  auto ranks = Ranks(1000);
  for (uint32_t rank = 0; rank < 999; ++rank) {
    ranks[rank].Mpi(10, 0, "MPI_Recv", {{TransferType::kReceive, 1, rank + 1}});
  }
  ranks[999].Sample(500, 1, StackIn("spin"));
  const std::string text = Outline(KilledAt(1000, ranks));
  EXPECT_THAT(text, StartsWith("ranks 0-998 in MPI_Recv; rank 999 in spin\nOdd one out: rank 999"));
  EXPECT_LT(std::ranges::count(text, '\n'), 20) << text;
}

TEST(Last, TellsApartCollectivesOfDifferentCommunicators) {
  auto ranks = Ranks(3);
  for (uint32_t rank = 0; rank < 3; ++rank) {
    ranks[rank].Mpi(10, 0, "MPI_Barrier",
                    {{.type = TransferType::kSynchronising,
                      .number = 1,
                      .communicator = rank == 1 ? 0xABU : 1U}});
  }
  EXPECT_THAT(Outline(KilledAt(1000, ranks)),
              StartsWith("ranks 0,2 in MPI_Barrier #1 on world; rank 1 in MPI_Barrier #1 on 0xab\n"
                         "Odd one out: rank 1.\n"));
}

TEST(Last, PrefersCallsToRangesAndRangesToSamples) {
  auto ranks = Ranks(1);
  TraceBuilder& t = ranks[0];
  t.Push(5, "epoch").Launch(10, 20, 1).Launch(20, 30, 2, {}, "_Z5stuckv").Kernel(21, 25, "done", 1);
  t.Add(Kind::kCallBegin, 40, OfApi("cudaDeviceSynchronize", Api::kCudaRuntime), {{Field::kId, 3}});
  t.Thread(2).Push(10, "outer").Push(20, "inner").Sample(30, 1, StackIn("decode"));
  t.Thread(3)
      .Sample(10, 1, StackIn("parse"))
      .Sample(20, 1, StackIn("sort"))
      .Sample(30, 1, StackIn("sort"));
  t.Thread(4).Sample(10, 1, StackIn("gone")).Add(Kind::kThreadGone, 20);
  t.Thread(5).Add(Kind::kPolls, 20, OfApi("MPI_Test", Api::kMpi), {{Field::kDuration, 10}});
  t.Sample(kSecond, 1, StackIn("after_polls"));
  EXPECT_EQ(Read(KilledAt(kSecond, ranks), "last",
                 "thread state name since_ns range unreported_ops last_unreported")
                .rows,
            "1 | cuda | cudaDeviceSynchronize | 40 | epoch | 1 | stuck()\n"
            "5 | running | after_polls | 1000000000 | - | 0 | -\n"
            "2 | running | inner | 20 | inner | 0 | -\n"
            "3 | running | sort | 20 | - | 0 | -\n");
}

TEST(Last, TellsOnlyOfTheLastCapture) {
  auto ranks = Ranks(2);
  for (TraceBuilder& t : ranks) {
    t.process.has_captures = true;
    t.Add(Kind::kCaptureBegin, 10, {}, {{Field::kCount, 1}});
    t.Mpi(20, 0, "MPI_Barrier", {{TransferType::kSynchronising, 1}});
    t.Add(Kind::kCaptureEnd, 30, {}, {{Field::kCount, 1}});
  }
  ranks[1].Add(Kind::kCaptureBegin, 40, {}, {{Field::kCount, 2}}).Sample(50, 1, StackIn("solve"));
  EXPECT_THAT(Outline(KilledAt(1000, ranks)),
              StartsWith("rank 0 in MPI_Barrier #1; rank 1 in solve\n"
                         "For rank 0, this is as of the end of the last capture.\n"));
}

struct NcclCall {
  uint64_t number;
  uint64_t groups = 0, communicator = 9;
  uint32_t size = 2;
};

Label AllReduceOn(NcclCall call) {
  Label label = OfApi("ncclAllReduce", Api::kNccl);
  label.transfer = TransferType::kSynchronising;
  label.blocking = true;
  label.communicator = CommunicatorId{call.communicator};
  label.communicator_size = call.size;
  return label;
}

// Leaves the range open.
TraceBuilder& AllReduce(TraceBuilder& trace, uint64_t time, NcclCall call) {
  return trace.Push(time, "ncclAllReduce", "NCCL")
      .Add(Kind::kTransferStart, time, AllReduceOn(call),
           {{Field::kSeq, call.number}, {Field::kBytes, 8}, {Field::kCount, call.groups}});
}

TEST(Nccl, KernelsAlignClocksAndShowWhoIsLate) {
  auto ranks = Ranks(2);
  for (uint32_t rank = 0; rank < 2; ++rank) {
    TraceBuilder& t = ranks[rank];
    t.process.boot_id = "boot " + std::to_string(rank);
    for (uint64_t i = 1; i <= 20; ++i) {
      const uint64_t time = i * kMs + rank * 3 * kSecond, late = rank == 1 && i == 10 ? 0 : 400'000;
      const uint64_t start = i == 10 ? time - late : time;
      AllReduce(t, start - 90, {i}).Launch(start - 80, start - 70, i).Pop(start - 60, "NCCL");
      t.Kernel(start, time + 1000, "ncclDevKernel_AllReduce", i);
    }
  }
  EXPECT_EQ(Read(KilledAt(4 * kSecond, ranks), "ranks", "rank clock_offset_ns caused_wait_ns").rows,
            "1 | 3000000000 | 400000\n0 | 0 | 0\n");
}

TEST(Nccl, GivesNoTimesWhereTheKernelIsInDoubt) {
  Label captured = OfApi("cuLaunchKernelEx", Api::kCudaDriver);
  captured.role = Role::kLaunch;
  captured.captured = true;
  TraceBuilder t;
  AllReduce(t, 10, {1}).Call(11, 12, captured, 1).Pop(13, "NCCL");  // Not a loss.
  AllReduce(t, 20, {2}).Pop(21, "NCCL").Launch(22, 23, 2);          // Launched outside the call.
  AllReduce(t, 30, {.number = 3, .groups = 1}).Pop(31, "NCCL");
  t.Push(32, "ncclGroupEnd", "NCCL").Launch(33, 34, 3).Launch(35, 36, 4).Pop(37, "NCCL");
  AllReduce(t, 40, {.number = 4, .groups = 1}).Pop(41, "NCCL");
  AllReduce(t, 42, {.number = 1, .groups = 1, .communicator = 5}).Pop(43, "NCCL");
  t.Push(44, "ncclGroupEnd", "NCCL").Launch(45, 46, 5).Pop(47, "NCCL");
  AllReduce(t, 50, {.number = 1, .communicator = 6, .size = 1}).Launch(51, 52, 6).Pop(53, "NCCL");
  AllReduce(t, 60, {.number = 5, .groups = 1}).Pop(61, "NCCL");
  AllReduce(t, 62, {.number = 6, .groups = 1}).Pop(63, "NCCL");
  t.Push(64, "ncclGroupEnd", "NCCL").Launch(65, 66, 7).Pop(67, "NCCL");
  for (uint64_t id = 1; id <= 7; ++id) t.Kernel(100 * id, 101 * id, "ncclDevKernel", id);
  const Result result = Read(t.Bytes(), "mpi", "name count total_ns bytes");
  EXPECT_EQ(result.rows, "ncclAllReduce | 1 | 7 | 16\n");
  EXPECT_THAT(result.notes, HasSubstr("one of several): 4"));
}

TEST(Nccl, ACollectiveOfUnknownSizeThatLaunchesNothingIsALossOnlyIfSomeKernelHasNoCall) {
  for (const bool has_stray_kernel : {false, true}) {
    TraceBuilder t;
    AllReduce(t, 10, {.number = 1, .size = 0}).Pop(11, "NCCL");
    AllReduce(t, 20, {.number = 2, .size = 0}).Launch(21, 22, 1, {}, "_Z13oneRankReducev");
    t.Pop(23, "NCCL").Kernel(30, 31, "_Z13oneRankReducev", 1);
    if (has_stray_kernel) t.Thread(2).Launch(40, 41, 2).Kernel(50, 51, "ncclDevKernel", 2);
    EXPECT_EQ(Read(t.Bytes(), "mpi", "name").notes.ends_with("one of several): 2\n"),
              has_stray_kernel);
  }
}

constexpr uint64_t kCounter = 77;

void CaptureKernel(TraceBuilder& trace, uint64_t node, uint64_t stack, bool has_transfer) {
  const FieldValue call{format::NodeField::kCall, 1}, scope{format::DefinitionField::kScope, 1};
  trace.Add(Kind::kNodeCreated, 1, OfApi("cuLaunchKernelEx", Api::kCudaDriver),
            {call, scope, {format::DefinitionField::kKey, node}, {Field::kStack, stack}});
  if (!has_transfer) return;
  trace.Add(Kind::kNodeTransfer, 1, AllReduceOn({}),
            {call,
             scope,
             {format::NodeField::kOriginal, node},
             {format::NodeField::kCounter, kCounter},
             {Field::kBytes, 8}});
}

// Its id is its time.
void LaunchGraph(TraceBuilder& trace, uint64_t time, uint64_t first_number, uint64_t count) {
  Label launch = OfApi("cuGraphLaunch", Api::kCudaDriver);
  launch.role = Role::kGraphLaunch;
  trace.Add(Kind::kCallBegin, time, launch,
            {{Field::kId, time}, {Field::kStack, trace.StackOf(StackIn("replay"))}});
  trace.Add(Kind::kReplayNumbers, time, {},
            {{format::ReplayField::kCall, time},
             {format::ReplayField::kCounter, kCounter},
             {format::ReplayField::kFirst, first_number},
             {format::ReplayField::kCount, count}});
  trace.Add(Kind::kCallEnd, time + 1);
}

void RunNode(TraceBuilder& trace, uint64_t node, uint64_t launch, uint64_t start, uint64_t end) {
  trace.Add(Kind::kKernel, start, Named("ncclDevKernel"),
            {{Field::kId, launch}, {Field::kDuration, end - start}, {Field::kGraphNode, node}});
}

TEST(NcclInGraphs, TheLateRankIsBlamedForWhatItDidBetweenAnEagerCallAndTheLaunch) {
  auto ranks = Ranks(2);
  for (uint32_t rank = 0; rank < 2; ++rank) {
    TraceBuilder& t = ranks[rank];
    CaptureKernel(t, 5, t.StackOf(StackIn("layer")), true);
    for (uint64_t step = 1; step <= 10; ++step) {
      const uint64_t eager = step * 10 * kMs, launch = eager + (1 + 4 * rank) * kMs;
      // Rank 1 is a little late for the eager call too.
      const uint64_t called = eager + rank * 100'000;
      AllReduce(t, called, {2 * step - 1})
          .Launch(called + 1, called + 2, called)
          .Pop(called + 3, "NCCL");
      t.Kernel(called + 10, eager + 200'000, "ncclDevKernel", called);
      LaunchGraph(t, launch, 2 * step, 1);
      RunNode(t, 5, launch, launch + 10, eager + 6 * kMs);
    }
  }
  EXPECT_EQ(Read(KilledAt(kSecond, ranks), "ranks", "rank caused_wait_ns site").rows,
            "1 | 41000000 | replay (app.c:5) [before]\n0 | 0 | -\n");
}

TEST(NcclInGraphs, AReplayThatLacksAKernelIsNotMatched) {
  auto ranks = Ranks(2);
  for (uint32_t rank = 0; rank < 2; ++rank) {
    TraceBuilder& t = ranks[rank];
    for (const uint64_t node : {5, 6}) CaptureKernel(t, node, t.StackOf(StackIn("layer")), true);
    LaunchGraph(t, 100, 1, 2);
    if (rank == 0) RunNode(t, 5, 100, 200, 300);
    RunNode(t, 6, 100, 400, 500);
  }
  const Result result = Read(KilledAt(1000, ranks), "mpi", "count wait_ns unexplained_ns");
  EXPECT_EQ(result.rows, "3 | 0 | 300\n");
  EXPECT_THAT(result.notes, HasSubstr("one of several): 1"));
  EXPECT_THAT(result.notes, HasSubstr("has no known kernel: 1"));
}

TEST(NcclInGraphs, KernelsWithoutTransfersAreLossesAndPutTheirGroupInDoubt) {
  TraceBuilder t;
  const uint64_t large_group = t.StackOf(StackIn("large_group"));
  CaptureKernel(t, 1, large_group, true);
  CaptureKernel(t, 2, large_group, false);
  CaptureKernel(t, 3, t.StackOf(StackIn("background_thread")), false);
  CaptureKernel(t, 4, t.StackOf(StackIn("layer")), true);
  LaunchGraph(t, 100, 1, 2);
  for (uint64_t node = 1; node <= 4; ++node) RunNode(t, node, 100, 200 * node, 201 * node);
  const Result result = Read(t.Bytes(), "mpi", "count total_ns");
  EXPECT_EQ(result.rows, "1 | 4\n");
  EXPECT_THAT(result.notes, HasSubstr("one of several): 2"));
}

}  // namespace
}  // namespace gpuprof::test
