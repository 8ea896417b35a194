// gpuprof's `summary`, `convert` and `whatif`, with the processes of an MPI job as their team.
//
// Each process reads a stretch of whole ranks, and their facts go to the first along a tree. The
// times of a message or of a shared GPU go only to the readers of the ranks concerned. But every
// process holds the description of every trace and the arrivals at every collective, so those do
// not shrink with more processes. After a kill, the descriptions also hold the spools' events,
// unless `gpuprof pack` has folded them in.
#include <algorithm>
#include <chrono>
#include <thread>

#include "tools/gpuprof-mpi/mpi_library.h"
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

  explicit MpiTeam(MpiLibrary& mpi) : Team(mpi.Size(), mpi.Rank()), mpi_(mpi) {}

  // The last call, with the exit status that this process would have alone.
  std::optional<Failure> Conclude(int status) {
    if (!failure_) Agree(status, false);
    return failure_;
  }

 private:
  // MPI's own waits spin, which takes cores from the processes that are still reading.
  void Wait(MpiLibrary::Handle request) {
    using Clock = std::chrono::steady_clock;
    const Clock::time_point start = Clock::now();
    while (!mpi_.IsDone(request)) {
      std::this_thread::sleep_for(
          std::min<Clock::duration>((Clock::now() - start) / 16, std::chrono::milliseconds(2)));
    }
  }

  // Returns whether any process has more to send.
  bool Agree(int status, bool has_more) {
    constexpr int64_t kWell = INT64_MAX, kStatuses = 256;
    const int64_t own[] = {status == 0 ? kWell : static_cast<int64_t>(Index()) * kStatuses + status,
                           has_more ? 0 : 1};
    int64_t least[std::size(own)];
    Wait(mpi_.Minimum(own, least));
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
    BeginStep(has_more);
    Wait(mpi_.AllToAll(sizes.data(), their_sizes.data()));

    std::vector<std::string> theirs(Size());
    for (size_t i = 0; i < Size(); ++i) theirs[i].resize(their_sizes[i]);
    std::vector<MpiLibrary::Handle> requests;
    requests.reserve(2 * Size());
    const bool any_has_more = BeginStep(has_more);
    for (size_t i = 0; i < Size(); ++i) {
      if (their_sizes[i] != 0) requests.push_back(mpi_.Receive(theirs[i], i));
      if (sizes[i] != 0) requests.push_back(mpi_.Send(messages[i], i));
    }
    for (const MpiLibrary::Handle request : requests) Wait(request);
    messages = std::move(theirs);
    return any_has_more;
  }

  MpiLibrary& mpi_;
  std::optional<Failure> failure_;
};

}  // namespace
}  // namespace gpuprof

int main(int argc, char** argv) try {
  gpuprof::MpiLibrary mpi;
  gpuprof::MpiTeam team(mpi);
  const gpuprof::Outcome outcome = gpuprof::RunProgram(argc, argv, team);
  const auto failure = team.Conclude(outcome.status);
  if (failure && failure->member == team.Index()) gpuprof::Say(outcome.error);
  mpi.Finalize();
  return failure ? failure->status : 0;
} catch (const gpuprof::Error& error) {
  gpuprof::Say(error.what());
  return 1;
}
