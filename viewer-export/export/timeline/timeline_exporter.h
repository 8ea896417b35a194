#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "viewer-export/export/exporter.h"
#include "viewer-export/export/timeline/labels.h"
#include "viewer-export/export/timeline/path_track.h"
#include "viewer-export/export/timeline/timeline.h"

namespace gpuprof {

// One end of an arrow. It lies at its slice's start, but a message arrives at the slice's end.
struct ArrowEnd {
  enum class Kind : uint8_t { kLaunches, kIsLaunched, kSends, kReceives };

  Kind kind;
  uint64_t id;  // The same at both ends, and for no other arrow of the file.

  bool Leaves() const { return kind == Kind::kLaunches || kind == Kind::kSends; }
};

struct DrawnSlice {
  Track track;
  CommonTime start, end;
  bool is_instant;
  const EncodedSlice& text;
  std::span<const ArrowEnd> arrows;
};

// Decides what a timeline shows, and leaves the spelling to a format. Each trace is drawn once it
// has been read: its samples, its slices, and then its counters. Times are on the common clock.
class TimelineExporter : public Exporter, private EventHandler {
 public:
  static Passes NeededPasses(const SummaryOptions& /*summary*/) {
    return Facts::PassesFor(Dependencies::Of);
  }

 protected:
  TimelineExporter(Facts& facts, const ExportRequest& request);

  // After the last trace.
  void ForEachSliceOfPath(const std::function<void(const PathSlice&)>& visit) {
    ForEachPathSlice(dependencies_, visit);
  }

  virtual SliceEncoder& Encoder() = 0;
  // Both arguments last until EndTrace.
  virtual void BeginTrace(const TraceContext& context, TrackOrder& order) = 0;
  // In order for each track. An empty `function` ends the innermost slice.
  virtual void DrawSampleEdge(const Track& track, CommonTime time, Name function) = 0;
  // In order of their starts, and each before those inside it.
  virtual void DrawSlice(const DrawnSlice& slice) = 0;
  virtual void DrawCounter(const Counter& counter, CommonTime time, uint64_t value) = 0;
  virtual void EndTrace() = 0;

  // For a format in which what the encoder gave has lost its meaning.
  void ForgetEncodedSlices() { current_->labels.Forget(); }

 private:
  struct IsEarlier {
    bool operator()(const Sample& a, const Sample& b) const { return a.time < b.time; }
  };
  struct TraceState {
    TraceState(const TraceContext& its_context, uint64_t first, SliceEncoder& encoder,
               Timeline::Projection& projection, LaunchQueue& queue)
        : context(its_context),
          first_id(first),
          labels(context.stacks, first, encoder),
          timeline(order, projection, queue) {}

    const TraceContext& context;
    uint64_t first_id;
    SliceLabels labels;
    TrackOrder order;
    Timeline timeline;
    Sorter<Sample, IsEarlier> samples;  // A trace may hold them out of order.
  };

  void Begin(const TraceContext& context) override;
  void OnRange(const Range& range) override { current_->timeline.Add(range); }
  void OnOperator(const TorchOperator& op) override { current_->timeline.Add(op); }
  void OnMemoryChange(const MemoryChange& change) override { current_->timeline.Add(change); }
  void OnAllocation(const Allocation& block) override { current_->timeline.Add(block); }
  void OnMark(const Mark& mark) override { current_->timeline.Add(mark); }
  void OnCall(const Call& call) override { current_->timeline.Add(call); }
  void OnCommunication(const Communication& call) override { current_->timeline.Add(call); }
  void OnPolls(const Polls& polls) override { current_->timeline.Add(polls); }
  void OnQueries(const Polls& queries) override { current_->timeline.Add(queries); }
  void OnWait(const Wait& wait) override { current_->timeline.Add(wait); }
  void OnSample(const Sample& sample) override;
  void OnOperation(const Operation& operation, const Call* launch) override {
    current_->timeline.Add(operation, launch);
  }
  void End() override;

  // These are not drawn.
  void OnDependency(const Dependency& /*dependency*/) override {}
  void OnThreadStart(const ThreadStart& /*start*/) override {}
  void OnAwait(const Await& /*await*/) override {}
  void OnPipeUse(const PipeUse& /*use*/) override {}
  void OnThreadEnd(Tid /*tid*/, RunTime /*time*/) override {}
  void OnUnreportedLaunch(const Call& /*launch*/) override {}
  void OnKeptTransfer(const KeptTransfer& /*kept*/) override {}
  void OnUnfinishedRequests(std::span<const KeptTransfer> /*requests*/) override {}

  void DrawSamples();
  void Draw(const PlacedSlice& placed);
  void FindArrows(const PlacedSlice& placed);

  bool has_several_ranks_;
  Timeline::Projection projection_;
  LaunchQueue& queue_;
  Dependencies& dependencies_;
  uint64_t trace_count_ = 0;
  std::unique_ptr<TraceState> current_;
  std::vector<ArrowEnd> arrows_;
};

}  // namespace gpuprof
