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
#include "tools/benchmarks/trace_writer.h"
#include "viewer-export/base/parallel.h"

namespace gpuprof::benchmarks {
namespace {

using Shape = Definitions::Shape;
using enum pb::Field;
using enum pb::Kind;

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

  uint64_t Reading(int64_t time) const { return at_start + time + std::llround(time * drift); }
  int64_t WallOffset() const { return 1'750'000'000 * kSecond + wall_error - at_start; }

  int64_t at_start, wall_error;
  double drift;
};

struct Program : Definitions {
  static pb::Label Named(const std::string& name, pb::Label::Api api = pb::Label::NO_API,
                         pb::Label::Role role = pb::Label::OTHER) {
    pb::Label label;
    label.set_name(name);
    label.set_api(api);
    label.set_role(role);
    return label;
  }
  Shape Range(const std::string& name) { return AddShape(RANGE_PUSH, Named(name), {}); }
  Shape Cuda(const std::string& name, pb::Label::Role role) {
    return AddShape(CALL_BEGIN, Named(name, pb::Label::CUDA_RUNTIME, role), {STACK, ID});
  }
  Shape Mpi(const std::string& name) {
    return AddShape(CALL_BEGIN, Named(name, pb::Label::MPI), {STACK});
  }
  Shape Kernel(const std::string& name) {
    pb::Label label = Named(name);
    label.set_stream(7);
    return AddShape(KERNEL, label, {ID, DURATION});
  }
  Shape Download() {
    pb::Label label;
    label.set_stream(7);
    label.set_direction(pb::Label::DEVICE_TO_HOST);
    label.set_source_memory(pb::Label::DEVICE_MEMORY);
    label.set_target_memory(pb::Label::PAGEABLE);
    return AddShape(MEMCPY, label, {ID, DURATION, BYTES});
  }
  Shape Transfer(pb::Kind kind, pb::Label::TransferType type) {
    pb::Label label;
    label.set_transfer(type);
    label.set_communicator(1);
    label.set_communicator_size(ranks);
    label.set_blocking(type == pb::Label::SYNCHRONISING);
    return label.blocking() ? AddShape(kind, label, {BYTES, SEQ})
                            : AddShape(kind, label, {BYTES, PAYLOAD, SEQ, PEER});
  }
  // Samples fall on several lines of a function.
  std::vector<uint64_t> Lines(uint64_t caller, const std::string& function, uint32_t first) {
    std::vector<uint64_t> lines(16);
    for (uint64_t& stack : lines) stack = AddStack(caller, function, first++);
    return lines;
  }
  uint64_t InSolve(uint32_t line) { return AddStack(in_main, "Solve", line); }

  explicit Program(uint32_t job_ranks) : ranks(job_ranks) {}

  uint32_t ranks;
  Shape step = Range("step"), relax = Range("relax"), assemble = Range("assemble");
  Shape halo = Range("halo"), pop = AddShape(RANGE_POP, {}, {});
  Shape launch = Cuda("cudaLaunchKernel", pb::Label::LAUNCH);
  Shape copy = Cuda("cudaMemcpy", pb::Label::COPY), call_end = AddShape(CALL_END, {}, {});
  Shape stencil = Kernel("stencil"), residual = Kernel("residual"), download = Download();
  Shape irecv = Mpi("MPI_Irecv"), isend = Mpi("MPI_Isend"), waitall = Mpi("MPI_Waitall");
  Shape allreduce = Mpi("MPI_Allreduce");
  Shape reduction = Transfer(TRANSFER_START, pb::Label::SYNCHRONISING);
  Shape send_start = Transfer(TRANSFER_START, pb::Label::SEND);
  Shape send_end = Transfer(TRANSFER_END, pb::Label::SEND);
  Shape receive_start = Transfer(TRANSFER_START, pb::Label::RECEIVE);
  Shape receive_end = Transfer(TRANSFER_END, pb::Label::RECEIVE);
  Shape sample = AddShape(SAMPLE, {}, {STACK, DURATION});
  Shape read = AddShape(OS_CALL, Named("read", pb::Label::OS_RUNTIME), {STACK, DURATION});
  Shape blocked = AddShape(BLOCKED, Named("blocked", pb::Label::BLOCKED_THREAD), {STACK, DURATION});
  Shape unblocked = AddShape(UNBLOCKED, {}, {});
  Shape zeros = AddShape(OPERATOR_BEGIN, Named("aten::zeros"), {STACK, ID});
  Shape operator_end = AddShape(OPERATOR_END, {}, {ID});
  Shape allocate = AddShape(TENSOR_ALLOCATE, {}, {STACK, BYTES, ADDRESS});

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

class Rank {
 public:
  Rank(const std::string& folder, const Job& job, const Program& program, uint32_t rank)
      : job_(job),
        p_(program),
        rank_(rank),
        host_(fmt::format("node{:04}", rank / job.ranks_per_host)),
        clock_(rank / job.ranks_per_host),
        writer_(fmt::format("{}/rank{}-{}-{}.gprof", folder, rank, host_, Pid()), program,
                Description()) {}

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
    writer_.Finish(clock_.Reading(job_.step_starts.back() + kMilli));
  }

 private:
  enum Track { kEvents, kSamples, kBlocked };

  uint32_t Pid() const { return 1000 + rank_; }

  pb::Process Description() const {
    pb::Process process;
    process.set_run("generated");
    process.set_run_is_shared(true);
    process.set_rank(rank_);
    process.set_world_size(job_.ranks);
    process.set_host(host_);
    process.set_boot_id(host_);
    process.set_pid(Pid());
    process.add_command("solver");
    process.set_started_at(clock_.Reading(0));
    process.set_wall_offset(clock_.WallOffset());
    return process;
  }

  void Add(const Shape& shape, int64_t time, std::initializer_list<uint64_t> values = {},
           Track track = kEvents) {
    writer_.Add(shape.on_gpu ? 0 : Pid(), track, shape, clock_.Reading(time), values);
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
  const Program& p_;
  uint32_t rank_;
  std::string host_;
  HostClock clock_;
  TraceWriter writer_;
};

void Generate(const std::string& folder, Job job) {
  job.Schedule();
  const Program program(job.ranks);
  std::filesystem::create_directories(folder);
  ParallelFor(job.ranks, [&](size_t rank) { Rank(folder, job, program, rank).Write(); });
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
