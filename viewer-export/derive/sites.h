// The place in the code that each event of a trace is charged to.
#pragma once

#include <optional>

#include "viewer-export/base/memo.h"
#include "viewer-export/derive/facts.h"

namespace gpuprof {

// What is known about an event, for placing it and for splitting rows by it.
struct Subject {
  std::optional<Tid> tid;
  const Operation* operation = nullptr;
  const Call* call = nullptr;            // The event itself, or its launch.
  std::optional<StackId> sampled_stack;  // Of a sample or an operator.
  Name shape;
  std::optional<RunTime> time{};        // For its step, if that is not the start of `call`.
  std::optional<DeviceId> device;       // Of an event that is not an operation.
  std::optional<uint64_t> size;         // Likewise.
  std::optional<StackId> launch_stack;  // Of a call of NCCL's, or of the graph that replayed it.
  std::optional<Rank> peer;             // These two of a transfer.
  CommunicatorId communicator{};
  std::optional<Name> module;              // In place of that of the event's innermost frame.
  const Annotation* annotation = nullptr;  // Of a range.
  // Set for a moment at `time` that is to be split by the ranges around it.
  std::optional<Task> task{};

  static Subject Of(const Call& call) { return {.tid = call.tid, .call = &call}; }
  static Subject Of(const Operation& operation, const Call* launch) {
    Subject subject = launch == nullptr ? Subject() : Of(*launch);
    subject.operation = &operation;
    return subject;
  }
};

struct Place {
  Site site;
  Name stack;            // The user's innermost frames, if a depth was asked for.
  Name module;           // The file that holds the innermost frame, or that made the call.
  Name callers, callee;  // As CallersOf and CalleeOf.
};

// Its answers are valid until the trace is forgotten.
class Sites final : public TraceFact {
 public:
  static constexpr bool kIsShared = true;

  Sites(Facts& /*facts*/, size_t stack_depth) : stack_depth_(stack_depth) {}

  // A graph's node has the place that captured it.
  const Place& Of(const Subject& subject);
  // Of a call, or without a label of a sample or an operator.
  const Place& Of(const Label* call, StackId stack);
  const Place& OfLaunch(const Call* launch) {
    return launch != nullptr ? Of(launch->label, launch->stack) : no_launch_;
  }

  // The name of the frame's binary or script, without its folder. Empty if it has none.
  Name ModuleOf(const StackFrame& frame) const;

  void Begin(const TraceContext& context) override { stacks_ = &context.stacks; }
  void ForgetTrace() override { places_.Clear(); }

 private:
  Place Describe(const Label* call, StackId stack) const;

  size_t stack_depth_;
  const Place nowhere_{};
  const Place no_launch_{{Name(kNoLaunchFrame), Name(kNoLaunchFrame), 0, true},
                         stack_depth_ == 0 ? Name() : Name(kNoLaunchFrame)};
  StackNames* stacks_ = nullptr;
  Memo<Place> places_;
};

}  // namespace gpuprof
