#include "viewer-export/job/presence.h"

#include "viewer-export/model/mpi_calls.h"

namespace gpuprof {
namespace {

// A loop may sleep between polls of one function. Another function must follow within this.
constexpr int64_t kLongestTurn = 1'000'000;

}  // namespace

bool Presence::Enter(const Call& call, const TraceClock& clock) {
  const int64_t away = left_at_ ? call.Start() - *left_at_ : 0;
  // Other libraries than MPI have threads that communicate meanwhile.
  if (away >= kJitter && mpi::IsInFamily(call.label->name, "MPI_")) {
    absence_ = {clock.ToCommon(call.Start() - away), clock.ToCommon(call.Start())};
    has_just_returned_ = true;
  }
  left_at_ = std::max(call.end, left_at_.value_or(call.end));
  return loop_start_ && (call.label->name == latest_poll_ || away < kLongestTurn);
}

bool Presence::AddPolls(const Call& polls, const TraceClock& clock) {
  const bool continues = Enter(polls, clock);
  loop_start_ =
      std::min(polls.Start(), continues ? loop_start_.value_or(RunTime::kMax) : RunTime::kMax);
  latest_poll_ = polls.label->name;
  return continues;
}

Presence::Approach Presence::AddCall(const Communication& communication, const TraceClock& clock) {
  const Call& call = communication.call;
  if (!Enter(call, clock)) loop_start_.reset();
  // MPI_Request_get_status finds a request complete, and leaves it to the next call.
  const bool goes_on =
      loop_start_ && communication.transfers.empty() && call.label->name == latest_poll_;
  const Approach approach{std::min(loop_start_.value_or(RunTime::kMax), call.Start()), absence_,
                          std::exchange(has_just_returned_, false), goes_on};
  if (!goes_on) loop_start_.reset();
  return approach;
}

}  // namespace gpuprof
