#include "viewer-export/join/stream_order.h"

#include <algorithm>

namespace gpuprof {
namespace {

using format::Kind;
using format::StreamType;
using format::SyncField;
using Via = Dependency::Via;

void Deliver(EventHandler* output, const Dependency& dependency) {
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
    return syncs_.Add({event.Get<CorrelationId>(SyncField::kCall), event.Get(SyncField::kEvent),
                       event.time, &label, event.kind});
  }
  if (!label.stream) return;
  Stream& stream = streams_[*label.stream];
  // The legacy stream may be described twice, once as a blocking one.
  if (stream.type != StreamType::kLegacy) stream.type = label.stream_type;
  stream.context = label.context;
  if (stream.type == StreamType::kLegacy) contexts_[label.context].legacy = label.stream;
}

// Something is put into the stream, behind all that it must wait for unasked.
StreamOrder::Stream& StreamOrder::Enqueue(StreamId id, Waiter waiter) {
  Stream& stream = streams_[id];
  if (std::exchange(stream.unknown_waits, unknown_waits_) != unknown_waits_) {
    stream.tail.is_certain = false;
  }
  const auto follow = [&](StreamId other) {
    const Tail& tail = streams_[other].tail;
    stream.tail.Add(tail);
    if (tail.last.label == nullptr) return;
    Deliver(waiter.output,
            {Via::kLegacyStream, waiter.call, id, CorrelationId::kNone, other, tail.last});
  };
  if (stream.type == StreamType::kLegacy) {
    Context& context = contexts_[stream.context];
    for (const StreamId other : std::exchange(context.ahead_of_legacy, {})) follow(other);
    ++context.legacy_entries;
  } else if (stream.type == StreamType::kBlocking) {
    Context& context = contexts_[stream.context];
    const bool is_behind =
        std::exchange(stream.legacy_entries, context.legacy_entries) != context.legacy_entries;
    if (is_behind && context.legacy) follow(*context.legacy);
    context.ahead_of_legacy.insert(id);
  }
  return stream;
}

void StreamOrder::WaitForEvent(const Sync& sync, Waiter waiter) {
  const auto found = events_.find(sync.event);
  const Recorded* recorded = found != events_.end() ? &found->second : nullptr;
  const bool is_stream = sync.kind == Kind::kStreamWaitsForEvent;
  const std::optional<StreamId> id = is_stream ? sync.label->stream : std::nullopt;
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
          {Via::kEvent, sync.call, id, recorded->call, recorded->stream, recorded->tail.last});
}

void StreamOrder::Apply(const Sync& sync, Waiter waiter) {
  // Events may have been recorded again between two captures.
  if (sync.time > capture_end_) {
    events_.clear();
    capture_end_ = captures_.EndAround(sync.time);
  }
  const std::optional<StreamId> id = sync.label->stream;
  if (sync.kind == Kind::kEventRecord && id && sync.event != 0) {
    events_[sync.event] = {Enqueue(*id, waiter).tail, sync.call, *id};
  } else if (sync.kind == Kind::kEventRecord || sync.kind == Kind::kEventDestroy) {
    events_.erase(sync.event);
  } else if (sync.kind == Kind::kThreadWaitedForStream) {
    if (!id) return;
    // Waiting for the legacy stream is waiting for the blocking ones too.
    const bool is_legacy = streams_[*id].type == StreamType::kLegacy;
    const Stream& stream = is_legacy ? Enqueue(*id, waiter) : streams_[*id];
    Deliver(waiter.output,
            {Via::kStream, sync.call, std::nullopt, CorrelationId::kNone, *id, stream.tail.last});
  } else if (sync.kind == Kind::kThreadWaitedForContext) {
    const Awaited& last = contexts_[sync.label->context].last;
    if (last.label == nullptr) return;
    Deliver(waiter.output, {Via::kContext, sync.call, std::nullopt, CorrelationId::kNone,
                            last.label->StreamOrDefault(), last});
  } else {
    WaitForEvent(sync, waiter);
  }
}

// `first` and `last` differ for a graph, whose nodes may run on streams of CUDA's own.
void StreamOrder::Run(StreamId id, Operation& first, const Operation& last, Waiter waiter) {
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

void StreamOrder::Join(CorrelationId correlation, const Call* launch,
                       std::span<Operation> operations, Window window, EventHandler& output) {
  if (is_empty_) return;
  for (; const Sync* sync = syncs_.Front(); syncs_.Pop()) {
    if (sync->call > correlation) break;
    Apply(*sync, {sync->call, window.Contains(sync->time) ? &output : nullptr});
  }
  if (operations.empty() || correlation == CorrelationId::kNone) return;
  Operation& first = *std::ranges::min_element(operations, {}, &Operation::start);
  const bool is_read =
      window.ContainsWork(first.start, launch != nullptr ? launch->Start() : first.start);
  const Waiter waiter{correlation, is_read ? &output : nullptr};
  const bool is_graph = first.graph_node != GraphNodeId::kNone ||
                        (launch != nullptr && launch->label->role == format::Role::kGraphLaunch);
  if (is_graph) {
    const std::optional<StreamId> given = launch != nullptr ? launch->label->stream : std::nullopt;
    Run(given.value_or(first.label->StreamOrDefault()), first,
        *std::ranges::max_element(operations, {}, &Operation::end), waiter);
  } else {
    std::ranges::stable_sort(operations, {}, &Operation::start);
    for (Operation& operation : operations) {
      Run(operation.label->StreamOrDefault(), operation, operation, waiter);
    }
  }
  // Without the launch, the waits before it were not recorded either.
  if (launch == nullptr) {
    for (Operation& operation : operations) operation.waits_are_known = false;
  }
}

}  // namespace gpuprof
