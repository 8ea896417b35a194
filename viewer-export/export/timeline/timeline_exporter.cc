#include "viewer-export/export/timeline/timeline_exporter.h"

#include "viewer-export/export/timeline/flame_chart.h"
#include "viewer-export/job/peer_calls.h"

namespace gpuprof {
namespace {

// Each process in a file has its own span of correlation and flow ids.
constexpr uint64_t kIdsPerProcess = uint64_t{1} << 36;

// The same for the sender and the receiver.
uint64_t FlowId(const MessageId& message, uint32_t own_rank) {
  const auto [sender, receiver] =
      message.is_outgoing ? std::pair(own_rank, message.peer) : std::pair(message.peer, own_rank);
  uint64_t id = 0;
  for (const uint64_t part : {message.communicator, uint64_t{sender} << 32 | receiver,
                              uint64_t{message.tag}, message.number}) {
    id = (id ^ part) * 0x9E3779B97F4A7C15;
    id ^= id >> 32;
  }
  return id;
}

}  // namespace

TimelineExporter::TimelineExporter(const ExportJob& job)
    : has_several_ranks_(!job.traces.empty() &&
                         job.traces.front().process.rank != job.traces.back().process.rank) {}

void TimelineExporter::Begin(const TraceContext& trace) {
  current_ = std::make_unique<Trace>(trace, kIdsPerProcess * trace_count_++, Encoder());
}

void TimelineExporter::OnSample(const Sample& sample) {
  if (!sample.HasStack()) return;
  current_->order.Add(0, sample.tid);
  current_->samples.Add(sample);
}

// Times move to the common clock only here, after the layout. That keeps their order, and so
// slices still nest.
void TimelineExporter::End() {
  const TraceFile& file = current_->context.file;
  BeginTrace(current_->context, current_->order);
  DrawSamples();
  current_->timeline.Finish([this](const PlacedSlice& placed) { Draw(placed); },
                            [&](const Counter& counter, int64_t time, uint64_t value) {
                              DrawCounter(counter, file.OnCommonClock(time), value);
                            });
  EndTrace();
  current_.reset();
}

void TimelineExporter::DrawSamples() {
  const TraceContext& trace = current_->context;
  FlameChart chart(trace.stacks, [&](uint32_t tid, int64_t time, Name function) {
    DrawSampleEdge({0, tid, Track::Kind::kSamples}, trace.file.OnCommonClock(time), function);
  });
  current_->samples.Drain([&](const Sample& sample) { chart.Add(sample); });
  chart.Finish();
}

void TimelineExporter::Draw(const PlacedSlice& placed) {
  const TraceFile& file = current_->context.file;
  const Slice& slice = placed.slice;
  FindArrows(placed);
  DrawSlice({placed.track, file.OnCommonClock(slice.start), file.OnCommonClock(slice.end),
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
  if (slice.call.label->name.View().ends_with("robe")) return;
  for (const Transfer& transfer : placed.transfers) {
    const std::optional<MessageId> message = MessageId::Of(transfer);
    if (!message || transfer.starts != message->is_outgoing) continue;
    arrows_.push_back({message->is_outgoing ? kSends : kReceives,
                       FlowId(*message, current_->context.file.process.rank)});
  }
}

}  // namespace gpuprof
