#include "viewer-export/join/stream_order.h"

#include <algorithm>

namespace gpuprof {
namespace {

using format::Kind;
using format::StreamType;
using format::SyncField;
using Via = Dependency::Via;

void Deliver(Observer* output, const Dependency& dependency) {
  if (output != nullptr) output->OnDependency(dependency);
}

}  // namespace

void StreamOrder::Tail::Add(const Tail& other) {
  if (other.last.end > last.end) last = other.last;
  is_certain &= other.is_certain;
}

void StreamOrder::Add(const Event& event) {
  is_empty_ = false;
  const Label& label = *event.label;
  if (event.kind != Kind::kStream) {
    return steps_.Add({event.Get(SyncField::kCall), event.Get(SyncField::kEvent), event.time,
                       &label, event.kind});
  }
  if (!label.stream) return;
  Stream& stream = streams_[*label.stream];
  // The legacy stream may be described twice, once as a blocking one.
  if (stream.type != StreamType::kLegacy) stream.type = label.stream_type;
  stream.context = label.context;
  if (stream.type == StreamType::kLegacy) contexts_[label.context].legacy = label.stream;
}

// Something is put into the stream, behind all that it must wait for unasked.
StreamOrder::Stream& StreamOrder::Enqueue(uint32_t id, Waiter waiter) {
  Stream& stream = streams_[id];
  if (std::exchange(stream.unknown_waits, unknown_waits_) != unknown_waits_) {
    stream.tail.is_certain = false;
  }
  const auto follow = [&](uint32_t other) {
    const Tail& tail = streams_[other].tail;
    stream.tail.Add(tail);
    if (tail.last.label == nullptr) return;
    Deliver(waiter.output, {Via::kLegacyStream, waiter.call, id, 0, other, tail.last});
  };
  if (stream.type == StreamType::kLegacy) {
    Context& context = contexts_[stream.context];
    for (const uint32_t other : std::exchange(context.ahead_of_legacy, {})) follow(other);
    ++context.legacy_steps;
  } else if (stream.type == StreamType::kBlocking) {
    Context& context = contexts_[stream.context];
    const bool is_behind =
        std::exchange(stream.legacy_steps, context.legacy_steps) != context.legacy_steps;
    if (is_behind && context.legacy) follow(*context.legacy);
    context.ahead_of_legacy.insert(id);
  }
  return stream;
}

void StreamOrder::WaitForEvent(const Step& step, Waiter waiter) {
  const auto found = events_.find(step.event);
  const Recorded* recorded = found != events_.end() ? &found->second : nullptr;
  const bool is_stream = step.kind == Kind::kStreamWaitsForEvent;
  const std::optional<uint32_t> id = is_stream ? step.label->stream : std::nullopt;
  if (is_stream && !id) {
    ++unknown_waits_;
    return;
  }
  if (id) {
    Stream& stream = Enqueue(*id, waiter);
    // Otherwise it is another process's event, or was recorded in a graph or between captures.
    stream.tail.Add(recorded != nullptr ? recorded->tail : Tail{.is_certain = false});
    stream.has_waited = true;
  }
  if (recorded == nullptr) return;
  Deliver(waiter.output,
          {Via::kEvent, step.call, id, recorded->call, recorded->stream, recorded->tail.last});
}

void StreamOrder::Apply(const Step& step, Waiter waiter) {
  // Events may have been recorded again between two captures.
  if (step.time > capture_end_) {
    events_.clear();
    capture_end_ = captures_.EndAround(step.time);
  }
  const std::optional<uint32_t> id = step.label->stream;
  if (step.kind == Kind::kEventRecord && id && step.event != 0) {
    events_[step.event] = {Enqueue(*id, waiter).tail, step.call, *id};
  } else if (step.kind == Kind::kEventRecord || step.kind == Kind::kEventDestroy) {
    events_.erase(step.event);
  } else if (step.kind == Kind::kThreadWaitedForStream) {
    if (!id) return;
    // Waiting for the legacy stream is waiting for the blocking ones too.
    const bool is_legacy = streams_[*id].type == StreamType::kLegacy;
    const Stream& stream = is_legacy ? Enqueue(*id, waiter) : streams_[*id];
    Deliver(waiter.output, {Via::kStream, step.call, std::nullopt, 0, *id, stream.tail.last});
  } else if (step.kind == Kind::kThreadWaitedForContext) {
    const Awaited& last = contexts_[step.label->context].last;
    if (last.label == nullptr) return;
    Deliver(waiter.output,
            {Via::kContext, step.call, std::nullopt, 0, last.label->stream.value_or(0), last});
  } else {
    WaitForEvent(step, waiter);
  }
}

// `first` and `last` differ for a graph, whose nodes may run on streams of CUDA's own.
void StreamOrder::Run(uint32_t id, Operation& first, const Operation& last, Waiter waiter) {
  Stream& stream = Enqueue(id, waiter);
  const bool has_waited = std::exchange(stream.has_waited, false);
  first.waits_are_known =
      stream.tail.is_certain && (stream.type != StreamType::kUnknown || has_waited);
  const Awaited& before = stream.tail.last;
  if (before.label != nullptr && before.label->stream != first.label->stream)
    first.awaited = before;

  stream.tail = {{last.label, last.correlation, last.end, last.kind}};
  Awaited& of_context = contexts_[last.label->context].last;
  if (last.end > of_context.end) of_context = stream.tail.last;
}

void StreamOrder::Join(uint64_t correlation, const Call* launch, std::span<Operation> operations,
                       Window window, Observer& output) {
  if (is_empty_) return;
  for (; const Step* step = steps_.Front(); steps_.Pop()) {
    if (step->call > correlation) break;
    Apply(*step, {step->call, window.Contains(step->time) ? &output : nullptr});
  }
  if (operations.empty() || correlation == 0) return;
  Operation& first = *std::ranges::min_element(operations, {}, &Operation::start);
  const Waiter waiter{correlation, window.Contains(first.start) ? &output : nullptr};
  const bool is_graph = first.graph_node != 0 ||
                        (launch != nullptr && launch->label->role == format::Role::kGraphLaunch);
  if (is_graph) {
    const std::optional<uint32_t> given = launch != nullptr ? launch->label->stream : std::nullopt;
    Run(given.value_or(first.label->stream.value_or(0)), first,
        *std::ranges::max_element(operations, {}, &Operation::end), waiter);
  } else {
    std::ranges::stable_sort(operations, {}, &Operation::start);
    for (Operation& operation : operations) {
      Run(operation.label->stream.value_or(0), operation, operation, waiter);
    }
  }
  // Without the launch, the waits before it were not recorded either.
  if (launch == nullptr) {
    for (Operation& operation : operations) operation.waits_are_known = false;
  }
}

}  // namespace gpuprof
