// Usage: generate-job FOLDER RANKS EVENTS [RANKS_PER_HOST]
//
// Writes the traces of an imaginary solver, with EVENTS or a few more in each, and prints as JSON
// what was planted in them. In each step, a rank runs two kernels, copies a result back, trades
// halos with its two neighbours in a ring, works on the CPU, and joins a reduction.
#include <fmt/core.h>

#include <cmath>
#include <cstdio>
#include <filesystem>
#include <vector>

#include "collector/setting_values.h"
#include "viewer-export/base/parallel.h"
#include "viewer-export/input/trace_writer.h"

namespace gpuprof::benchmarks {
namespace {

using format::Api, format::Direction, format::Field, format::Kind, format::Memory, format::Role,
    format::TransferType;
using enum Field;

constexpr int64_t kMicro = 1000, kMilli = 1'000'000, kSecond = 1'000'000'000;
constexpr uint64_t kEventsPerStep =
    20;  // 4 ranges, 3 CUDA calls, 3 operations, 6 of MPI, 4 samples
constexpr uint64_t kStepsPerFrame = 60;
constexpr int64_t kSetUp = 200 * kMilli;
constexpr int64_t kOnGpu = kMilli, kOnCpu = 2 * kMilli, kJitter = 80 * kMicro;
constexpr int64_t kDelay = kMilli;  // Of the straggler, in each step.
constexpr int64_t kPosting = 10 * kMicro, kLatency = 20 * kMicro;
constexpr uint64_t kHaloBytes = 64 << 10;

// The same number below `bound` for the same arguments.
int64_t Noise(uint64_t a, uint64_t b, uint64_t bound) {
  uint64_t x = a * 0x9E3779B97F4A7C15 + b + 1;
  for (int i = 0; i < 2; ++i) x = (x ^ x >> 31) * 0xBF58476D1CE4E5B9;
  return (x ^ x >> 29) % bound;
}

// When things truly happen, as the first host's clock has it.
struct Job {
  uint32_t ranks, ranks_per_host;
  uint64_t steps;
  std::vector<int64_t> step_starts{kSetUp};

  uint32_t Straggler() const { return ranks * 2 / 3; }
  // When a rank has its result from the GPU.
  int64_t Ready(uint32_t rank, uint64_t step) const {
    return step_starts[step] + kOnGpu + Noise(rank, step, kJitter);
  }
  // The straggler is late for its neighbours, who are then as late as it is for the reduction.
  int64_t Refined(uint32_t rank, uint64_t step) const {
    return Ready(rank, step) + (rank == Straggler() ? kDelay : 0);
  }
  std::array<uint32_t, 2> Neighbours(uint32_t rank) const {
    return {(rank + ranks - 1) % ranks, (rank + 1) % ranks};
  }
  int64_t HasHalos(uint32_t rank, uint64_t step) const {
    const auto [left, right] = Neighbours(rank);
    return std::max({Refined(left, step), Refined(rank, step), Refined(right, step)}) + kPosting +
           kLatency;
  }
  int64_t Assembled(uint32_t rank, uint64_t step) const { return HasHalos(rank, step) + kOnCpu; }
  void Schedule() {
    for (uint64_t step = 0; step < steps; ++step) {
      step_starts.push_back(Assembled(Straggler(), step) + 2 * kLatency);
    }
  }
};

// Up to 2 s off by the wall clock, and up to 100 ppm fast or slow.
struct HostClock {
  explicit HostClock(uint32_t host)
      : at_start(100 * kSecond + Noise(host, 1, 1000 * kSecond)),
        wall_error(host == 0 ? 0 : Noise(host, 2, 4 * kSecond) - 2 * kSecond),
        drift(host == 0 ? 0 : (Noise(host, 3, 201) - 100) * 1e-6) {}

  HostTime Reading(int64_t time) const {
    return HostTime{} + at_start + time + std::llround(time * drift);
  }
  int64_t WallOffset() const { return 1'750'000'000 * kSecond + wall_error - at_start; }

  int64_t at_start, wall_error;
  double drift;
};

// The events of one kind and label, with the fields in which they differ.
struct Shape {
  Kind kind;
  TraceWriter::LabelId label;
  std::vector<Field> fields;
};

// What the events of a rank refer to.
struct Program {
  Shape AddShape(Kind kind, const Label& label, std::vector<Field> fields) {
    return {kind, writer.AddLabel(label), std::move(fields)};
  }
  // The stack that has `function` inside `caller`, which is 0 for none.
  uint64_t AddStack(uint64_t caller, const std::string& function, uint32_t line) {
    return Raw(writer.AddFrame(static_cast<StackId>(caller), {"/home/user/solver/solver"},
                               {Name(function), Name("/home/user/solver/solver.cu"), line}));
  }
  static Label Named(const std::string& name, Api api = Api::kNone, Role role = Role::kOther) {
    Label label;
    label.name = Name(name);
    label.api = api;
    label.role = role;
    return label;
  }
  Shape Range(const std::string& name) { return AddShape(Kind::kRangePush, Named(name), {}); }
  Shape Cuda(const std::string& name, Role role) {
    return AddShape(Kind::kCallBegin, Named(name, Api::kCudaRuntime, role), {kStack, kId});
  }
  Shape Mpi(const std::string& name) {
    return AddShape(Kind::kCallBegin, Named(name, Api::kMpi), {kStack});
  }
  Shape Kernel(const std::string& name) {
    Label label = Named(name);
    label.stream = StreamId{7};
    return AddShape(Kind::kKernel, label, {kId, kDuration});
  }
  Shape Download() {
    Label label;
    label.stream = StreamId{7};
    label.direction = Direction::kDeviceToHost;
    label.source_memory = Memory::kDevice;
    label.target_memory = Memory::kPageable;
    return AddShape(Kind::kMemcpy, label, {kId, kDuration, kBytes});
  }
  Shape Transfer(Kind kind, TransferType type) {
    Label label;
    label.transfer = type;
    label.communicator = CommunicatorId::kWorld;
    label.communicator_size = ranks;
    label.blocking = type == TransferType::kSynchronising;
    return label.blocking ? AddShape(kind, label, {kBytes, kSeq})
                          : AddShape(kind, label, {kBytes, kPayload, kSeq, kPeer});
  }
  // Samples fall on several lines of a function.
  std::vector<uint64_t> Lines(uint64_t caller, const std::string& function, uint32_t first) {
    std::vector<uint64_t> lines(16);
    for (uint64_t& stack : lines) stack = AddStack(caller, function, first++);
    return lines;
  }
  uint64_t InSolve(uint32_t line) { return AddStack(in_main, "Solve", line); }

  Program(TraceWriter& its_writer, uint32_t job_ranks) : writer(its_writer), ranks(job_ranks) {}

  TraceWriter& writer;
  uint32_t ranks;
  Shape step = Range("step"), relax = Range("relax"), assemble = Range("assemble");
  Shape halo = Range("halo"), pop = AddShape(Kind::kRangePop, {}, {});
  Shape launch = Cuda("cudaLaunchKernel", Role::kLaunch);
  Shape copy = Cuda("cudaMemcpy", Role::kCopy), call_end = AddShape(Kind::kCallEnd, {}, {});
  Shape stencil = Kernel("stencil"), residual = Kernel("residual"), download = Download();
  Shape irecv = Mpi("MPI_Irecv"), isend = Mpi("MPI_Isend"), waitall = Mpi("MPI_Waitall");
  Shape allreduce = Mpi("MPI_Allreduce");
  Shape reduction = Transfer(Kind::kTransferStart, TransferType::kSynchronising);
  Shape send_start = Transfer(Kind::kTransferStart, TransferType::kSend);
  Shape send_end = Transfer(Kind::kTransferEnd, TransferType::kSend);
  Shape receive_start = Transfer(Kind::kTransferStart, TransferType::kReceive);
  Shape receive_end = Transfer(Kind::kTransferEnd, TransferType::kReceive);
  Shape sample = AddShape(Kind::kSample, {}, {kStack, kDuration});
  Shape read = AddShape(Kind::kOsCall, Named("read", Api::kOsRuntime), {kStack, kDuration});
  Shape blocked = AddShape(Kind::kBlocked, Named("blocked", Api::kBlocked), {kStack, kDuration});
  Shape unblocked = AddShape(Kind::kUnblocked, {}, {});
  Shape zeros = AddShape(Kind::kOperatorBegin, Named("aten::zeros"), {kStack, kId});
  Shape operator_end = AddShape(Kind::kOperatorEnd, {}, {kId});
  Shape allocate = AddShape(Kind::kTensorAllocate, {}, {kStack, kBytes, kAddress});

  uint64_t in_main = AddStack(0, "main", 310), in_load = AddStack(in_main, "LoadMesh", 20);
  uint64_t at_stencil = AddStack(InSolve(201), "Relax", 52);
  uint64_t at_residual = AddStack(InSolve(201), "Relax", 53);
  uint64_t at_copy = AddStack(InSolve(201), "Relax", 54);
  std::vector<uint64_t> in_assemble = Lines(InSolve(202), "Assemble", 80);
  uint64_t in_refine = AddStack(InSolve(203), "Refine", 120);
  uint64_t at_irecv = AddStack(InSolve(204), "TradeHalos", 150);
  uint64_t at_isend = AddStack(InSolve(204), "TradeHalos", 151);
  uint64_t at_waitall = AddStack(InSolve(204), "TradeHalos", 153), at_allreduce = InSolve(205);
};

class RankWriter {
 public:
  RankWriter(const std::string& folder, const Job& job, uint32_t rank)
      : job_(job),
        rank_(rank),
        host_(fmt::format("node{:04}", rank / job.ranks_per_host)),
        clock_(rank / job.ranks_per_host),
        output_(FileOutput(fmt::format("{}/rank{}-{}-{}.gprof", folder, rank, host_, ItsPid()))),
        writer_(*output_, Description()),
        p_(writer_, job.ranks) {}

  void Write() {
    SetUp();
    for (uint64_t step = 0; step < job_.steps; ++step) {
      if (step % kStepsPerFrame == 0) writer_.EndFrame(clock_.Reading(job_.step_starts[step]));
      const int64_t start = job_.step_starts[step] + Noise(step, rank_, 2 * kMicro);
      Add(p_.step, start);
      Relax(start, step);
      TradeHalos(step);
      Assemble(step);
      Reduce(step);
    }
    writer_.Finish(format::Ending::kExit, clock_.Reading(job_.step_starts.back() + kMilli));
  }

 private:
  enum Track : uint32_t { kEvents, kSamples, kBlocked };

  uint32_t ItsPid() const { return 1000 + rank_; }

  Process Description() const {
    Process process;
    process.run = "generated";
    process.run_is_shared = true;
    process.rank = static_cast<Rank>(rank_);
    process.world_size = job_.ranks;
    process.host = host_;
    process.boot_id = host_;
    process.pid = static_cast<Pid>(ItsPid());
    process.program = process.command = "solver";
    process.started_at = clock_.Reading(0);
    process.wall_offset = clock_.WallOffset();
    return process;
  }

  void Add(const Shape& shape, int64_t time, std::initializer_list<uint64_t> values = {},
           Track track = kEvents) {
    values_.clear();
    for (const uint64_t value : values)
      values_.emplace_back(shape.fields.at(values_.size()), value);
    writer_.Add({Tid{format::IsGpuOperation(shape.kind) ? 0 : ItsPid()}, track}, shape.kind,
                shape.label, clock_.Reading(time), values_);
  }
  void Sample(int64_t time, uint64_t stack) { Add(p_.sample, time, {stack, kMilli}, kSamples); }

  void SetUp() {
    const uint64_t reading = 100 * kMilli + Noise(rank_, 0, 50 * kMilli);
    Add(p_.blocked, 60 * kMilli, {p_.in_load, 50 * kMilli}, kBlocked);
    Add(p_.unblocked, 10 * kMilli + reading, {}, kBlocked);
    Add(p_.read, 10 * kMilli + reading, {p_.in_load, reading});
    Add(p_.zeros, 170 * kMilli, {p_.in_load, 1});
    Add(p_.allocate, 171 * kMilli, {p_.in_load, (64U << 20) + 4096 * rank_, 0x7000'0000});
    Add(p_.operator_end, 180 * kMilli + Noise(rank_, 1, kMilli), {1});
  }

  void Relax(int64_t start, uint64_t step) {
    const uint64_t id = 3 * step + 1, first = 600 * kMicro + Noise(rank_, ~step, 50 * kMicro);
    Add(p_.relax, start);
    Add(p_.launch, start + kMicro, {p_.at_stencil, id});
    Add(p_.call_end, start + 6 * kMicro);
    Add(p_.launch, start + 7 * kMicro, {p_.at_residual, id + 1});
    Add(p_.call_end, start + 11 * kMicro);
    Add(p_.copy, start + 12 * kMicro, {p_.at_copy, id + 2});
    Add(p_.call_end, job_.Ready(rank_, step) - kMicro);
    Add(p_.pop, job_.Ready(rank_, step));
    Add(p_.stencil, start + 10 * kMicro, {id, first});
    Add(p_.residual, start + 12 * kMicro + first, {id + 1, first / 4});
    Add(p_.download, start + 850 * kMicro, {id + 2, first / 5, 1 << 20});
    Sample(start + kOnGpu / 2, p_.at_copy);
    if (rank_ == job_.Straggler()) Sample(job_.Refined(rank_, step), p_.in_refine);
  }

  void Assemble(uint64_t step) {
    const int64_t start = job_.HasHalos(rank_, step);
    Add(p_.assemble, start);
    for (int64_t time = kMilli / 2; time < kOnCpu; time += kMilli) {
      Sample(start + time, p_.in_assemble[Noise(rank_ + time, step, p_.in_assemble.size())]);
    }

    Add(p_.pop, job_.Assembled(rank_, step));
  }

  // A message's tag is its direction, so that two ranks can tell their two messages apart.
  void TradeHalos(uint64_t step) {
    const auto peers = job_.Neighbours(rank_);
    int64_t time = job_.Refined(rank_, step);
    const auto transfer = [&](const Shape& shape, uint64_t side, bool sends) {
      Add(shape, time, {kHaloBytes, sends ? side : 1 - side, step + 1, peers[side]});
    };
    Add(p_.halo, time);
    for (const bool sends : {false, true}) {
      for (const uint64_t side : {0, 1}) {
        Add(sends ? p_.isend : p_.irecv, time += 300, {sends ? p_.at_isend : p_.at_irecv});
        transfer(sends ? p_.send_start : p_.receive_start, side, sends);
        Add(p_.call_end, time += kMicro + Noise(step + side, rank_ + sends, kMicro));
      }
    }
    Add(p_.waitall, time + 300, {p_.at_waitall});
    time = job_.HasHalos(rank_, step);
    for (const bool sends : {false, true}) {
      for (const uint64_t side : {0, 1})
        transfer(sends ? p_.send_end : p_.receive_end, side, sends);
    }
    Add(p_.call_end, time);
    Add(p_.pop, time);
  }

  void Reduce(uint64_t step) {
    const int64_t start = job_.Assembled(rank_, step) + kMicro;
    const int64_t end = job_.step_starts[step + 1] - Noise(~step, rank_, 2 * kMicro);
    Add(p_.allreduce, start, {p_.at_allreduce});
    Add(p_.reduction, start, {8, step + 1});
    Add(p_.call_end, end);
    Add(p_.pop, end);
    Sample(end - kMicro, p_.at_allreduce);
  }

  const Job& job_;
  uint32_t rank_;
  std::string host_;
  HostClock clock_;
  std::unique_ptr<Output> output_;
  TraceWriter writer_;
  Program p_;
  std::vector<FieldValue> values_;
};

void Generate(const std::string& folder, Job job) {
  job.Schedule();
  std::filesystem::create_directories(folder);
  ParallelFor(job.ranks, [&](size_t rank) { RankWriter(folder, job, rank).Write(); });
  fmt::print(R"({{"straggler": {}, "delay_ns": {}}})"
             "\n",
             job.Straggler(), kDelay * job.steps);
}

}  // namespace
}  // namespace gpuprof::benchmarks

int main(int argc, char** argv) try {
  using namespace gpuprof::benchmarks;
  const auto number = [&](int index, uint32_t usual) -> uint32_t {
    const uint64_t value = index < argc ? gpuprof::ParseUnsigned(argv[index]).value_or(0) : usual;
    return value <= INT32_MAX ? value : 0;
  };
  const uint32_t ranks = number(2, 0), events = number(3, 0), ranks_per_host = number(4, 8);
  if (argc > 5 || ranks < 2 || events == 0 || ranks_per_host == 0) {
    std::fputs("usage: generate-job FOLDER RANKS EVENTS [RANKS_PER_HOST], with 2 ranks or more\n",
               stderr);
    return 2;
  }
  Generate(argv[1], {ranks, ranks_per_host, (events + kEventsPerStep - 1) / kEventsPerStep});
  return 0;
} catch (const std::exception& error) {
  fmt::print(stderr, "generate-job: {}\n", error.what());
  return 1;
}
