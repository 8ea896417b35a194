#include "viewer-export/derive/graph/cost_finder.h"

#include <fmt/core.h>

#include <string>

#include "viewer-export/base/counters.h"
#include "viewer-export/model/mpi_calls.h"

namespace gpuprof {

// Each name multiplies the costs inside it, and some programs give every request its own.
Name CostFinder::NameOf(const Label& range) {
  constexpr size_t kMostNames = 1024;
  const Name name = range_names_.Of(range.name);
  if (shown_ranges_.size() < kMostNames) shown_ranges_.insert(name);
  return shown_ranges_.contains(name) ? name : Name("[other ranges]");
}

[[gnu::noinline]] Nesting CostFinder::FindInside(Nesting outer, const Label& range,
                                                 bool is_operator) {
  const auto [known, is_new] =
      inner_nestings_.try_emplace(uint64_t{Raw(outer)} << 32 | range.index);
  if (!is_new) return known->second;

  Ranges ranges = nestings_[Raw(outer)];
  ranges.innermost = is_operator ? WithoutCounter(range.name) : NameOf(range);
  if (!is_operator) ranges.innermost_range = ranges.innermost;
  const std::string_view name = ranges.innermost.View();
  if (is_operator && ranges.custom_operator.Empty() && name.find("::") != name.npos &&
      !name.starts_with("aten::") && !name.starts_with("autograd::")) {
    ranges.custom_operator = ranges.innermost;
  }
  ranges.targets |= targets_.Matching(range.name);
  // Recursion, and requests that overlap, would otherwise make ever longer lists.
  const std::string all = Cost::kEndOfEntry + std::string(ranges.all.View());
  const std::string entry = std::string(ranges.innermost.View()) + Cost::kEndOfEntry;
  if (all.find(Cost::kEndOfEntry + entry) == std::string::npos) {
    ranges.all = Name(all.substr(1) + entry);
  }
  const auto [found, is_first] = nesting_ids_.try_emplace(
      {ranges.all, ranges.innermost, ranges.innermost_range, ranges.targets},
      static_cast<Nesting>(nestings_.size()));
  if (is_first) nestings_.push_back(ranges);
  return known->second = found->second;
}

CostId CostFinder::Find(const Question& question) {
  const auto index_of = [](const Label* label) { return label != nullptr ? label->index : 0; };
  const size_t hash = 31 * Raw(question.stack) + 127 * Raw(question.nesting) +
                      7 * index_of(question.call) + 11 * index_of(question.operation) +
                      257 * Raw(question.form) + 59 * Raw(question.state);
  return recent_.Get(hash, question, [&] { return costs_.Intern(Describe(question)); });
}

Name CostFinder::NameOf(const Question& question, const Ranges& ranges) {
  if (question.form == Cost::Form::kLateRank) return Name("[waiting for another rank]");
  if (question.is_turnover) return Name(Cost::kTurnover);
  if (question.pickles) return Name(Cost::kPickling);
  if (question.form == Cost::Form::kQueueing) {
    return Name(question.kind == PathKind::kUnknown ? "[held up on the GPU]" : Cost::kLatency);
  }
  if (question.operation != nullptr) {
    return operation_names_.Of({.label = question.operation, .kind = question.operation_kind});
  }
  if (question.call != nullptr && !question.call->IsWait() && !question.is_before) {
    return question.call->name;
  }
  const bool says_little = question.state == State::kRunning || question.state == State::kUnknown;
  return says_little && !ranges.innermost.Empty() ? ranges.innermost
                                                  : Name(StateName(question.state));
}

uint64_t CostFinder::TargetsOf(StackId stack, const Label* call) {
  if (!targets_.Any() || stack == StackId::kNone) return 0;
  const auto [known, is_new] = stack_targets_.try_emplace(stack);
  if (!is_new) return known->second;
  Stack frames =
      call != nullptr ? context_.stacks.OfCall(stack, *call) : context_.stacks.OfSample(stack);
  if (call != nullptr) frames.pop_back();  // A kernel is no part of its launch.
  for (const StackFrame& frame : frames) {
    known->second |=
        targets_.Matching(FunctionName(frame)) | targets_.Matching(SiteOf({frame}).text);
  }
  return known->second;
}

void CostFinder::Locate(Cost& cost, const Question& question, const Ranges& ranges) {
  // What follows may be a range or an operator, whose stack ends with no call.
  const bool leads_to_call = question.call != nullptr && question.call->api != format::Api::kNone;
  const Place& known = sites_.Of(leads_to_call ? question.call : nullptr, question.stack);
  const Site& site = known.site;
  // Where a file has no stacks, its importer makes them of the ranges and operators.
  const bool is_made_up = site.line == 0 && context_.trace.process.IsImported() &&
                          (question.is_before || !ranges.all.Empty());
  if (question.stack != StackId::kNone && !is_made_up) {
    cost.site = site.text;
    cost.callers = known.callers;
    cost.callee = known.callee;
    const std::string_view text = site.text.View();
    cost.function =
        site.line == 0 ? site.text : Name(std::string(text.substr(0, text.rfind(':'))) + ")");
    cost.is_before = question.is_before;
    return;
  }
  const Name around = ranges.innermost_range.Empty() ? ranges.innermost : ranges.innermost_range;
  std::string place(kNoStackFrame);
  if (!around.Empty()) {
    place = fmt::format("[in {}]", around.View());
  } else if (question.call != nullptr && (!cost.IsOnStream() || cost.kind == PathKind::kCopy)) {
    place = fmt::format("[{} {}]", question.is_before ? "before" : "in",
                        WithoutCounter(question.call->name).View());
  }
  cost.site = Name(place);
  cost.function = cost.site;
}

[[gnu::noinline]] Cost CostFinder::Describe(const Question& question) {
  const Ranges& ranges = nestings_[Raw(question.nesting)];
  Cost cost{.kind = question.kind,
            .form = question.form,
            .state = question.state,
            .name = NameOf(question, ranges),
            .ranges = ranges.all,
            .range = ranges.innermost_range,
            .custom_operator = ranges.custom_operator,
            .region = question.region,
            .targets = ranges.targets,
            .is_start_up = question.is_start_up,
            .is_in_pool = question.is_in_pool,
            .is_unmatched = question.is_unmatched,
            .lacks_core = question.lacks_core,
            .python_wait = question.python_wait,
            .is_tiny = question.is_tiny,
            .is_blocking = question.is_blocking,
            .follows_copy = question.follows_copy};
  Locate(cost, question, ranges);
  cost.targets |= question.is_before ? 0 : TargetsOf(question.stack, question.call);
  const bool is_in_call = cost.IsOnStream() ? cost.kind == PathKind::kCopy : !question.is_before;
  if (question.call != nullptr && is_in_call) {
    cost.call = question.call->name;
    cost.is_start_up |= mpi::StartsOrStops(cost.call);
  }
  if (const Label* copy = question.operation; copy != nullptr && cost.kind == PathKind::kCopy) {
    cost.is_pageable = copy->source_memory == format::Memory::kPageable ||
                       copy->target_memory == format::Memory::kPageable;
    cost.is_download = copy->direction == format::Direction::kDeviceToHost;
    cost.is_upload = copy->direction == format::Direction::kHostToDevice;
  }
  return cost;
}

}  // namespace gpuprof
