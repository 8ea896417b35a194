// Perfetto's own format: a stream of TrackEvent packets.
#include <protozero/pbf_builder.hpp>

#include "viewer-export/export/timeline/perfetto_packets.h"
#include "viewer-export/export/timeline/timeline_exporter.h"

namespace gpuprof {

extern const FormatSpec kPerfettoFormat;

namespace {

using perfetto::EventType;
using EventField = perfetto::Event;
using EventFields = protozero::pbf_builder<EventField>;

constexpr size_t kMaxInternedBytes = 16 << 20;

// Its groups are plain tracks and not Perfetto's processes, which it sorts by how busy they are.
class PerfettoExporter : public TimelineExporter {
 public:
  PerfettoExporter(Facts& facts, const ExportRequest& request)
      : TimelineExporter(facts, request),
        output_(request.open(kPerfettoFormat, "trace.pftrace")),
        packets_(*output_),
        root_(packets_.AddTrack({.name = "run " + request.job.run.id, .is_group = true})) {}

  void Finish(const Notes& notes) override {
    ForEachSliceOfPath([&](const PathSlice& slice) { DrawOnPath(slice); });
    std::vector<std::string> warnings = notes.Lines();
    if (early_events_ != 0) {
      warnings.push_back("times before the start of the run, moved to it: " +
                         std::to_string(early_events_));
    }
    // Instants at one time would hide each other, so each has a track, which is named after it.
    for (const std::string& warning : warnings) {
      const uint64_t track = packets_.AddTrack({.name = "warning: " + warning, .parent = root_});
      fields_.clear();
      packets_.Heading("warning", warning, {}, fields_);
      packets_.AddEvent(EventType::kInstant, track, first_time_.value_or(0), fields_);
    }
    output_->Finish();
  }

 private:
  struct OpenSlice {
    CommonTime end;
    std::string fields;  // Of its end event.
  };
  struct Row {
    uint64_t id = 0;
    std::vector<OpenSlice> open;  // From the outermost.
  };

  SliceEncoder& Encoder() override { return packets_; }

  void BeginTrace(const TraceContext& context, TrackOrder& order) override {
    context_ = &context;
    order_ = &order;
  }

  void EndTrace() override {
    for (auto& [track, row] : rows_) EndSlices(row, CommonTime::kMax);
    rows_.clear();
    counters_.clear();
    if (!groups_.empty()) first_group_rank_ += groups_.rbegin()->first + 1;
    groups_.clear();
  }

  void DrawSlice(const DrawnSlice& slice) override {
    Row& row = RowOf(slice.track);
    EndSlices(row, slice.start);
    fields_.assign(slice.text.heading).append(slice.text.arguments);
    OpenSlice open{slice.end};
    for (const ArrowEnd& arrow : slice.arrows) {
      EventFields(arrow.kind == ArrowEnd::Kind::kReceives ? open.fields : fields_)
          .add_fixed64(arrow.Leaves() ? EventField::kFlow : EventField::kTerminatingFlow, arrow.id);
    }
    AddEvent(slice.is_instant ? EventType::kInstant : EventType::kBegin, row.id, slice.start,
             fields_);
    if (!slice.is_instant) row.open.push_back(std::move(open));
    LimitInternedText();
  }

  void DrawSampleEdge(const Track& track, CommonTime time, Name function) override {
    fields_.clear();
    if (!function.Empty()) packets_.Heading("cpu_sample", function.View(), {}, fields_);
    AddEvent(function.Empty() ? EventType::kEnd : EventType::kBegin, RowOf(track).id, time,
             fields_);
    LimitInternedText();
  }

  void DrawCounter(const Counter& counter, CommonTime time, uint64_t value) override {
    uint64_t& track = counters_[&counter];
    if (track == 0) {
      track = packets_.AddTrack(
          {.name = counter.name,
           .parent = GroupOf(counter.group),
           .rank = order_->End() + counters_.size(),
           .counter_unit = counter.counts_bytes ? perfetto::kUnitBytes : perfetto::kUnitCount});
    }
    fields_.clear();
    EventFields(fields_).add_uint64(EventField::kCounterValue, value);
    AddEvent(EventType::kCounter, track, time, fields_);
  }

  void DrawOnPath(const PathSlice& slice) {
    if (path_track_ == 0)
      path_track_ = packets_.AddTrack({.name = kPathTrackName, .parent = root_});
    fields_.clear();
    packets_.Heading("critical_path", slice.cost.name.View(), {}, fields_);
    packets_.Number("rank", format::PayloadType::kUnsigned, Raw(slice.rank), fields_);
    packets_.Text("kind", KindName(slice.cost.kind), fields_);
    packets_.Text("at", slice.cost.ShownSite().View(), fields_);
    AddEvent(EventType::kBegin, path_track_, slice.start, fields_);
    AddEvent(EventType::kEnd, path_track_, slice.end, {});
  }

  // Perfetto sorts events by time, and keeps the order of the file where that is equal.
  void EndSlices(Row& row, CommonTime until) {
    for (; !row.open.empty() && row.open.back().end <= until; row.open.pop_back()) {
      AddEvent(EventType::kEnd, row.id, row.open.back().end, row.open.back().fields);
    }
  }

  // Perfetto would drop an event with a negative time.
  void AddEvent(EventType type, uint64_t track, CommonTime time, std::string_view fields) {
    early_events_ += time < CommonTime{};
    const uint64_t shown = std::max<int64_t>(Raw(time), 0);
    first_time_ = std::min(shown, first_time_.value_or(shown));
    packets_.AddEvent(type, track, shown, fields);
  }

  void LimitInternedText() {
    if (packets_.InternedBytes() <= kMaxInternedBytes) return;
    packets_.ForgetText();
    ForgetEncodedSlices();
  }

  Row& RowOf(const Track& track) {
    Row& row = rows_[track];
    if (row.id == 0) {
      row.id = packets_.AddTrack({.name = TrackName(*context_, track),
                                  .parent = GroupOf(track.group),
                                  .rank = order_->NumberOf(track)});
    }
    return row;
  }

  uint64_t GroupOf(uint64_t group) {
    uint64_t& id = groups_[group];
    if (id == 0) {
      id = packets_.AddTrack({.name = GroupName(*context_, group),
                              .parent = root_,
                              .rank = first_group_rank_ + group,
                              .is_group = true});
    }
    return id;
  }

  std::unique_ptr<Output> output_;
  PerfettoPackets packets_;
  uint64_t root_, path_track_ = 0;
  uint64_t first_group_rank_ = 1;  // After the warnings.
  uint64_t early_events_ = 0;
  std::optional<uint64_t> first_time_;
  std::string fields_;

  const TraceContext* context_ = nullptr;
  TrackOrder* order_ = nullptr;
  std::map<uint64_t, uint64_t> groups_;
  std::map<Track, Row> rows_;
  std::map<const Counter*, uint64_t> counters_;
};

}  // namespace

constexpr FormatSpec kPerfettoFormat{.name = "perfetto",
                                     .kind = FormatSpec::Kind::kCompactTimeline,
                                     .needs = TimelineExporter::NeededPasses,
                                     .make = MakeExporter<PerfettoExporter>};

}  // namespace gpuprof
