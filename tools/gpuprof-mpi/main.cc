// gpuprof's `summary` and `convert`, with the processes of an MPI job as their team.
#include <mpi.h>

#include <algorithm>
#include <chrono>
#include <thread>

#include "tools/gpuprof/messages.h"
#include "tools/gpuprof/program.h"
#include "viewer-export/base/error.h"

namespace gpuprof {
namespace {

// Every step begins with an agreement on whether all are well, and cannot throw before the next.
// So a process that has failed, wherever that was, finds the others in an agreement.
class MpiTeam final : public Team {
 public:
  struct Failure {
    size_t member;  // The lowest, if several failed.
    int status;
  };

  MpiTeam() : Team(Ask(MPI_Comm_size), Ask(MPI_Comm_rank)) {}

  // The last call, with the exit status that this process would have alone.
  std::optional<Failure> Conclude(int status) {
    if (!failure_) Agree(status, false);
    return failure_;
  }

 private:
  static size_t Ask(int (*question)(MPI_Comm, int*)) {
    int answer = 0;
    question(MPI_COMM_WORLD, &answer);
    return answer;
  }

  // MPI's own waits spin, which takes cores from the processes that are still reading.
  static void Wait(std::span<MPI_Request> requests) {
    using Clock = std::chrono::steady_clock;
    const Clock::time_point start = Clock::now();
    for (int done = 0;;) {
      MPI_Testall(requests.size(), requests.data(), &done, MPI_STATUSES_IGNORE);
      if (done != 0) return;
      std::this_thread::sleep_for(
          std::min<Clock::duration>((Clock::now() - start) / 16, std::chrono::milliseconds(2)));
    }
  }

  // Returns whether any process has more to send.
  bool Agree(int status, bool has_more) {
    constexpr int64_t kWell = INT64_MAX, kStatuses = 256;
    int64_t least[] = {status == 0 ? kWell : static_cast<int64_t>(Index()) * kStatuses + status,
                       has_more ? 0 : 1};
    MPI_Request request;
    MPI_Iallreduce(MPI_IN_PLACE, least, 2, MPI_INT64_T, MPI_MIN, MPI_COMM_WORLD, &request);
    Wait({&request, 1});
    if (least[0] != kWell) {
      failure_ = {static_cast<size_t>(least[0] / kStatuses),
                  static_cast<int>(least[0] % kStatuses)};
    }
    return least[1] == 0;
  }

  bool BeginStep(bool has_more) {
    const bool any_has_more = Agree(0, has_more);
    if (failure_) throw Error("another process failed");
    return any_has_more;
  }

  bool Swap(std::vector<std::string>& messages, bool has_more) override {
    std::vector<int> sizes(Size()), their_sizes(Size());
    std::ranges::transform(messages, sizes.begin(), &std::string::size);
    std::vector<MPI_Request> requests(2 * Size(), MPI_REQUEST_NULL);
    BeginStep(has_more);
    MPI_Ialltoall(sizes.data(), 1, MPI_INT, their_sizes.data(), 1, MPI_INT, MPI_COMM_WORLD,
                  requests.data());
    Wait({requests.data(), 1});

    std::vector<std::string> theirs(Size());
    for (size_t i = 0; i < Size(); ++i) theirs[i].resize(their_sizes[i]);
    const bool any_has_more = BeginStep(has_more);
    for (size_t i = 0; i < Size(); ++i) {
      if (their_sizes[i] != 0) {
        MPI_Irecv(theirs[i].data(), their_sizes[i], MPI_BYTE, i, 0, MPI_COMM_WORLD,
                  &requests[2 * i]);
      }
      if (sizes[i] != 0) {
        MPI_Isend(messages[i].data(), sizes[i], MPI_BYTE, i, 0, MPI_COMM_WORLD,
                  &requests[2 * i + 1]);
      }
    }
    Wait(requests);
    messages = std::move(theirs);
    return any_has_more;
  }

  std::optional<Failure> failure_;
};

}  // namespace
}  // namespace gpuprof

int main(int argc, char** argv) {
  int thread_support = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &thread_support);
  gpuprof::MpiTeam team;
  const gpuprof::Outcome outcome = gpuprof::RunProgram(argc, argv, team);
  const auto failure = team.Conclude(outcome.status);
  if (failure && failure->member == team.Index()) gpuprof::Say(outcome.error);
  // A launcher ends the job at the first process that exits with an error.
  MPI_Barrier(MPI_COMM_WORLD);
  MPI_Finalize();
  return failure ? failure->status : 0;
}
