#include "viewer-export/export/timeline/timeline_exporter.h"

#include "viewer-export/export/timeline/flame_chart.h"
#include "viewer-export/job/peer_calls.h"
#include "viewer-export/model/mpi_calls.h"

namespace gpuprof {
namespace {

// The same for the sender and the receiver.
uint64_t FlowId(const MessageId& message, Rank own_rank) {
  const auto [sender, receiver] =
      message.is_outgoing ? std::pair(own_rank, message.peer) : std::pair(message.peer, own_rank);
  uint64_t id = 0;
  for (const uint64_t part :
       {Raw(message.communicator), uint64_t{Raw(sender)} << 32 | Raw(receiver),
        uint64_t{message.tag}, message.number}) {
    id = (id ^ part) * 0x9E3779B97F4A7C15;
    id ^= id >> 32;
  }
  return id;
}

}  // namespace

TimelineExporter::TimelineExporter(Facts& facts, const ExportRequest& request)
    : has_several_ranks_(HaveSeveralRanks(request.traces)),
      projection_(facts),
      queue_(facts.Get<LaunchQueue>()),
      dependencies_(Dependencies::Of(facts).WithSegments()) {
  facts.Attach(static_cast<EventHandler&>(*this));
}

void TimelineExporter::Begin(const TraceContext& context) {
  current_ = std::make_unique<TraceState>(context, kIdsPerProcess * trace_count_++, Encoder(),
                                          projection_, queue_);
}

void TimelineExporter::OnSample(const Sample& sample) {
  if (!sample.HasStack()) return;
  current_->order.Add(0, Raw(sample.tid));
  current_->samples.Add(sample);
}

// Times move to the common clock only here, after the layout. That keeps their order, and so
// slices still nest.
void TimelineExporter::End() {
  const TraceClock& clock = current_->context.trace.clock;
  BeginTrace(current_->context, current_->order);
  DrawSamples();
  current_->timeline.Finish([this](const PlacedSlice& placed) { Draw(placed); },
                            [&](const Counter& counter, RunTime time, uint64_t value) {
                              DrawCounter(counter, clock.ToCommon(time), value);
                            });
  EndTrace();
  current_.reset();
}

void TimelineExporter::DrawSamples() {
  const TraceContext& context = current_->context;
  FlameChart chart(context.stacks, [&](Tid tid, RunTime time, Name function) {
    DrawSampleEdge({0, Raw(tid), Track::Kind::kSamples}, context.trace.clock.ToCommon(time),
                   function);
  });
  current_->samples.Drain([&](const Sample& sample) { chart.Add(sample); });
  chart.Finish();
}

void TimelineExporter::Draw(const PlacedSlice& placed) {
  const TraceClock& clock = current_->context.trace.clock;
  const Slice& slice = placed.slice;
  FindArrows(placed);
  DrawSlice({placed.track, clock.ToCommon(slice.start), clock.ToCommon(slice.end),
             slice.IsInstant(), current_->labels.Encode(slice, placed.transfers), arrows_});
}

void TimelineExporter::FindArrows(const PlacedSlice& placed) {
  using enum ArrowEnd::Kind;
  const Slice& slice = placed.slice;
  arrows_.clear();
  for (const uint64_t flow : placed.launched) {
    arrows_.push_back({kLaunches, current_->first_id + flow});
  }
  if (slice.kind == Slice::Kind::kOperation && slice.gpu.has_flow) {
    arrows_.push_back({kIsLaunched, current_->first_id + slice.order});
  }
  if (!has_several_ranks_ || slice.kind != Slice::Kind::kCall || slice.call.result != 0) return;
  // A probe only looks at a message, and a later call receives it.
  if (mpi::IsProbe(slice.call.label->name)) return;
  for (const Transfer& transfer : placed.transfers) {
    const std::optional<MessageId> message = MessageId::Of(transfer);
    if (!message || transfer.starts != message->is_outgoing) continue;
    arrows_.push_back({message->is_outgoing ? kSends : kReceives,
                       FlowId(*message, current_->context.trace.process.rank)});
  }
}

}  // namespace gpuprof
