#include "viewer-export/reports/last/thread_tail.h"

#include <algorithm>
#include <ranges>

#include "viewer-export/model/mpi_calls.h"
#include "viewer-export/symbols/demangle.h"
#include "viewer-export/symbols/operation_names.h"

namespace gpuprof {
namespace {

using Kind = LastState::Kind;

// Polls are recorded in bulk, and a blocked thread is noticed late. So polls, or waits in one
// function, that come within this of each other are one stretch.
constexpr int64_t kLongestBreak = 500'000'000;

LastState::Place PlaceOf(Stack stack, size_t depth, bool is_in_call) {
  constexpr size_t kShownFrames = 5;
  if (stack.empty()) return {};
  LastState::Place place{.site = SiteOf(stack).text, .stack = UserFrames(stack, depth)};
  const bool has_user_code = std::ranges::any_of(stack, &StackFrame::is_user_code);
  for (StackFrame& frame : std::views::reverse(stack)) {
    // A call's name says more than the library frames that lead to it.
    const bool says_what_it_does = place.frames.empty() && !is_in_call;
    const bool is_shown =
        frame.is_user_code || (frame.is_named && (says_what_it_does || !has_user_code));
    frame.is_user_code = true;
    if (is_shown && place.frames.size() < (depth == 0 ? kShownFrames : depth + !is_in_call)) {
      place.frames.push_back(UserFrames({frame}, 1));
    }
  }
  if (depth == 0) place.stack = UserFrames(stack, SIZE_MAX);
  return place;
}

}  // namespace

std::vector<Name> UserFunctions(const Stack& stack) {
  std::vector<Name> functions;
  Name named = stack.back().function;
  for (const StackFrame& frame : stack) {
    if (frame.is_user_code && !frame.is_inferred) functions.push_back(frame.function);
    if (frame.is_named && !frame.is_inferred) named = frame.function;
  }
  if (functions.empty()) functions.push_back(named);
  return functions;
}

void ThreadTail::NoteCollectives(Name call, std::span<const Transfer> transfers, RunTime time,
                                 bool is_open) {
  communicates_ = true;
  if (is_open) open_transfers_.assign(transfers.begin(), transfers.end());
  for (const Transfer& transfer : transfers) {
    if (!transfer.IsCollective() || !transfer.starts || time < collective_at_) continue;
    collective_at_ = time;
    collective_ = call;
    collective_number_ = transfer.number;
  }
}

void ThreadTail::AddRange(const Range& range, StackId stack) {
  seen_at_ = std::max(seen_at_, range.first.time);
  const Label& label = *range.annotation.label;
  if (range.transfer != nullptr)
    NoteCollectives(label.name, {range.transfer, 1}, range.first.time, range.open);
  // A start/end range says nothing about the thread that began it.
  if (!range.open || !range.nests) return;
  std::optional<OpenRange>& innermost = label.domain.View() == "NCCL" ? open_nccl_ : open_range_;
  if (!innermost || innermost->first < range.first) innermost = {label.name, range.first, stack};
}

void ThreadTail::AddCall(const Call& call, std::span<const Transfer> transfers) {
  seen_at_ = std::max(seen_at_, call.Start());
  queries_.reset();
  const bool is_mpi = call.label->api == format::Api::kMpi;
  if (is_mpi) NoteCollectives(call.label->name, transfers, call.Start(), call.open);
  launches_ |=
      call.label->role == format::Role::kLaunch || call.label->role == format::Role::kGraphLaunch;
  if (call.open) {
    // The innermost comes first. What MPI does inside a call matters less than the call.
    if (!open_call_ || is_mpi) open_call_ = call;
    return;
  }
  if (call.stack != StackId::kNone) returned_ = call;
  if (is_mpi) left_mpi_at_ = call.end;
}

void ThreadTail::AddEarlierCollective(const Transfer& latest, RunTime time) {
  NoteCollectives(latest.label->name, {&latest, 1}, time, /*is_open=*/false);
}

void ThreadTail::AddReplayedCollective(const Transfer& last, RunTime time, bool has_finished) {
  AddEarlierCollective(last, time);
  has_unreported_nccl_ |= collective_at_ == time && !has_finished;
}

void ThreadTail::AddPolls(const Call& polls) {
  seen_at_ = std::max(seen_at_, polls.Start());
  communicates_ = true;
  Call stretch = polls;
  if (polls_ && polls_->end >= left_mpi_at_ && polls.Start() - polls_->end < kLongestBreak) {
    stretch.begin.time = std::min(polls.Start(), polls_->Start());
    stretch.end = std::max(polls.end, polls_->end);
  }
  polls_ = stretch;
}

// Any other call that is recorded ends such a loop, and AddCall forgets it.
void ThreadTail::AddQueries(const Call& queries) {
  seen_at_ = std::max(seen_at_, queries.Start());
  const bool continues = queries_ && queries.Start() - queries_->end < kLongestBreak;
  const RunTime since = continues ? queries_->Start() : queries.Start();
  queries_ = queries;
  queries_->begin.time = since;
}

void ThreadTail::AddWait(const Call& wait, Name function) {
  seen_at_ = std::max(seen_at_, wait.Start());
  const bool continues =
      wait_ && function == waiting_in_.function && wait.Start() - wait_->end < kLongestBreak;
  if (wait_ && !wait.open && wait.end < wait_->end) return;
  waiting_in_ = {function, continues ? std::min(waiting_in_.since, wait.Start()) : wait.Start()};
  wait_ = wait;
}

void ThreadTail::AddSample(const Sample& sample, std::span<const Name> functions) {
  seen_at_ = std::max(seen_at_, sample.time);
  if (sample_ && sample.time < sample_->time) return;
  sample_ = sample;
  const size_t shared =
      std::ranges::mismatch(sampled_in_, functions, {}, &Visit::function).in1 - sampled_in_.begin();
  sampled_in_.resize(shared);
  for (const Name function : functions.subspan(shared))
    sampled_in_.push_back({function, sample.time});
}

void ThreadTail::AddUnreported(const Call& launch) {
  ++unreported_;
  latest_unreported_ = launch.label;
  has_unreported_nccl_ |= IsNcclKernel(launch.label->kernel.View());
}

bool ThreadTail::FindCall(const Process& process, LastState& state, Sighting& seen) const {
  const bool in_mpi = open_call_ && open_call_->label->api == format::Api::kMpi;
  const bool polls =
      polls_ && polls_->end >= left_mpi_at_ && process.end - polls_->end < kLongestBreak;
  const bool queries = !open_call_ && queries_ && process.end - queries_->end < kLongestBreak;
  const std::optional<Call>& call = queries ? queries_ : open_call_ || !polls ? open_call_ : polls_;
  if (call) {
    state.kind = in_mpi ? Kind::kMpi : open_call_ || queries ? Kind::kCuda : Kind::kPolling;
    state.name = call->label->name;
    seen.since = call->Start();
    if (call->stack != StackId::kNone)
      seen.stack = process.context.stacks.OfCall(call->stack, *call->label);
  }
  if (open_nccl_ && !in_mpi) {
    state.kind = Kind::kNccl;
    state.name = open_nccl_->name;
    seen.since = open_nccl_->first.time;
  }
  if (!state.Communicates()) return call.has_value();

  for (const Transfer& transfer : open_transfers_) {
    state.communicator = transfer.label->communicator;
    if (transfer.IsCollective()) state.number = transfer.number;
    if (transfer.IsCollective() && !transfer.starts)
      return true;  // Gloo's wait says what it is for.
  }
  const bool is_exposed = mpi::EndsExposure(state.name);
  const bool completes = is_exposed || mpi::CompletesRequests(state.name);
  state.waits_for = Name(completes ? process.open_transfers.Describe(is_exposed)
                                   : DescribePeers(open_transfers_));
  return true;
}

// From the latest evidence of where it was: a wait, a sample, or a call that has returned.
void ThreadTail::FindCode(const Process& process, LastState& state, Sighting& seen) const {
  StackNames& stacks = process.context.stacks;
  const RunTime waited = !wait_ ? RunTime::kMin : wait_->open ? RunTime::kMax : wait_->end;
  const RunTime sampled = sample_ ? sample_->time : RunTime::kMin;
  const RunTime returned = returned_ ? returned_->end : RunTime::kMin;
  const RunTime latest = std::max({waited, sampled, returned});
  if (open_range_ && latest < open_range_->first.time) {
    if (open_range_->stack != StackId::kNone) seen.stack = stacks.OfSample(open_range_->stack);
  } else if (wait_ && waited == latest) {
    state.kind = wait_->open ? Kind::kBlocked : Kind::kWaiting;
    state.name = waiting_in_.function;
    seen.since = std::max(waiting_in_.since, left_mpi_at_);
    seen.stack = stacks.OfSample(wait_->stack);
    if (wait_->label->api != format::Api::kBlocked) {
      seen.stack = stacks.OfCall(wait_->stack, *wait_->label);
      seen.stack.back().is_named = true;
    }
  } else if (sample_ && sampled == latest) {
    state.kind = Kind::kRunning;
    state.name = sampled_in_.back().function;
    seen.since = std::max(sampled_in_.back().since, left_mpi_at_);
    seen.stack = stacks.OfSample(sample_->stack);
  } else if (returned_) {
    seen.stack = stacks.OfCall(returned_->stack, *returned_->label);
    state.name = Name("code after " + std::string(returned_->label->name.View()));
    seen.since = returned;
  }
  if (open_range_) {
    state.name = open_range_->name;
    seen.since = open_range_->first.time;
  }
}

LastState ThreadTail::StateAtEnd(const Process& process) const {
  LastState state;
  Sighting seen;
  if (!FindCall(process, state, seen)) {
    FindCode(process, state, seen);
  } else if (seen.stack.empty()) {
    LastState inside;
    Sighting code;
    FindCode(process, inside, code);
    // A stack from before the call would mislead.
    const bool is_current =
        inside.kind == Kind::kBlocked ||
        (inside.kind == Kind::kRunning && sample_ && sample_->time >= seen.since);
    if (is_current) seen.stack = std::move(code.stack);
  }
  state.place = PlaceOf(std::move(seen.stack), process.stack_depth, state.kind <= Kind::kCuda);
  if (open_range_) state.range = open_range_->name;
  if (seen.since) {
    state.duration = std::max<int64_t>(process.end - *seen.since, 0);
    state.since = process.context.trace.clock.ToCommon(*seen.since);
  }
  state.last_collective = Name(Numbered(collective_, collective_number_));
  if (const Label* launch = latest_unreported_) {
    state.unreported = {
        unreported_, launch->kernel.Empty() ? launch->name : Name(Demangle(launch->kernel.View()))};
  }
  state.unreported.has_nccl = has_unreported_nccl_;
  return state;
}

}  // namespace gpuprof
