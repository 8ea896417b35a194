// Chrome's trace event JSON, as tools know it from PyTorch.
#include <fmt/core.h>

#include "viewer-export/export/escape.h"
#include "viewer-export/export/timeline/chrome_encoder.h"
#include "viewer-export/export/timeline/chrome_tracks.h"
#include "viewer-export/export/timeline/timeline_exporter.h"

namespace gpuprof {

extern const FormatSpec kChromeFormat;

namespace {

// Exact to the nanosecond, with no floating point.
void WriteMicroseconds(int64_t nanoseconds, Output& output) {
  if (nanoseconds < 0) output << '-';
  const uint64_t size = nanoseconds < 0 ? -nanoseconds : nanoseconds;
  const char fraction[] = {'.', char('0' + size / 100 % 10), char('0' + size / 10 % 10),
                           char('0' + size % 10)};
  output << size / 1000 << std::string_view(fraction, sizeof fraction);
}

class ChromeExporter : public TimelineExporter {
 public:
  ChromeExporter(Facts& facts, const ExportRequest& request)
      : TimelineExporter(facts, request), output_(request.open(kChromeFormat, "trace.json")) {
    // Holistic Trace Analysis finds the rank by a pattern that needs these spaces, and takes the
    // first event to be metadata.
    *output_ << R"({"schemaVersion": 1, "displayTimeUnit": "ns", "run": )"
             << JsonString(request.job.run.id)
             << ",\n\"distributedInfo\": {\"rank\": " << request.rank.value_or(Rank{})
             << R"(, "world_size": )" << std::max(request.job.run.world_size, 1U) << "},\n"
             << "\"traceEvents\": [\n"
             << R"({"ph":"M","ts":0,"pid":0,"tid":0,"name":"producer","args":{"name":"gpuprof"}})";
  }

  void Finish(const Notes& notes) override {
    ForEachSliceOfPath([&](const PathSlice& slice) { DrawOnPath(slice); });
    *output_ << "\n],\n\"warnings\": [";
    std::string_view separator;
    for (const std::string& note : notes.Lines()) {
      *output_ << std::exchange(separator, ",\n") << JsonString(note);
    }
    *output_ << "]}\n";
    output_->Finish();
  }

 private:
  SliceEncoder& Encoder() override { return encoder_; }
  void BeginTrace(const TraceContext& context, TrackOrder& order) override {
    tracks_.Begin(context, order);
  }
  void EndTrace() override { tracks_.End(*output_); }

  void DrawSlice(const DrawnSlice& slice) override {
    Output& output = *output_;
    StartEvent(slice.is_instant ? R"("i","s":"t")" : R"("X")", slice.start, slice.track);
    if (!slice.is_instant) WriteMicroseconds(slice.end - slice.start, output << R"(,"dur":)");
    output << slice.text.heading;
    if (const std::string_view arguments = slice.text.arguments; !arguments.empty()) {
      output << R"(,"args":{)" << arguments.substr(1) << '}';
    }
    output << '}';
    for (const ArrowEnd& arrow : slice.arrows) DrawArrowEnd(arrow, slice);
  }

  // Begin and end events, because Perfetto shows no sample events from JSON, and tools that add up
  // complete events should not count these.
  void DrawSampleEdge(const Track& track, CommonTime time, Name function) override {
    StartEvent(function.Empty() ? R"("E")" : R"("B")", time, track);
    *output_ << R"(,"cat":"cpu_sample")";
    if (!function.Empty()) *output_ << R"(,"name":)" << JsonString(function.View());
    *output_ << '}';
  }

  // It has no duration, so tools that add up PyTorch's events pass over it.
  void DrawCounter(const Counter& counter, CommonTime time, uint64_t value) override {
    *output_ << ",\n"
             << R"({"ph":"C","pid":)" << tracks_.PidOf(counter.group) << R"(,"tid":0,"ts":)";
    WriteMicroseconds(Raw(time), *output_);
    *output_ << R"(,"cat":")" << counter.category << R"(","name":)" << JsonString(counter.name)
             << R"(,"args":{")" << counter.unit << R"(":)" << value << "}}";
  }

  // As asynchronous events of no process, which tools that add up PyTorch's events pass over.
  void DrawOnPath(const PathSlice& slice) {
    const auto start_event = [&](char phase, CommonTime time) {
      *output_ << ",\n{\"ph\":\"" << phase
               << R"(","cat":"critical_path","id2":{"global":"0x1"},"pid":0,"tid":0,"ts":)";
      WriteMicroseconds(Raw(time), *output_);
      *output_ << R"(,"name":)" << JsonString(kPathTrackName);
    };
    start_event('b', slice.start);
    *output_ << R"(,"args":{"rank":)" << slice.rank << R"(,"kind":")" << KindName(slice.cost.kind)
             << R"(","mostly":)" << JsonString(slice.cost.name.View()) << R"(,"at":)"
             << JsonString(slice.cost.ShownSite().View()) << "}}";
    start_event('e', slice.end);
    *output_ << '}';
  }

  void DrawArrowEnd(const ArrowEnd& arrow, const DrawnSlice& slice) {
    using enum ArrowEnd::Kind;
    // It belongs to the slice around it, so a message arrives just inside the end.
    const CommonTime time =
        arrow.kind == kReceives ? std::max(slice.start, slice.end - 2) : slice.start;
    StartEvent(arrow.Leaves() ? R"("s")" : R"("f","bp":"e")", time, slice.track);
    if (arrow.kind == kSends || arrow.kind == kReceives) {
      *output_ << fmt::format(R"(,"cat":"mpi_message","name":"message","id":"{:#x}"}})", arrow.id);
    } else {
      *output_ << R"(,"cat":"ac2g","name":"ac2g","id":)" << arrow.id << '}';
    }
  }

  void StartEvent(std::string_view phase, CommonTime time, const Track& track) {
    *output_ << ",\n{\"ph\":" << phase << tracks_.Place(track) << R"(,"ts":)";
    WriteMicroseconds(Raw(time), *output_);
  }

  std::unique_ptr<Output> output_;
  ChromeEncoder encoder_;
  ChromeTracks tracks_;
};

}  // namespace

constexpr FormatSpec kChromeFormat{.name = "chrome",
                                   .is_default = true,
                                   .kind = FormatSpec::Kind::kJsonTimeline,
                                   .needs = TimelineExporter::NeededPasses,
                                   .make = MakeExporter<ChromeExporter>};

}  // namespace gpuprof
