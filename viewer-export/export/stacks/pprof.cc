// Profiles for pprof: CPU time by sampled stack, and GPU time by launch stack.
#include <algorithm>
#include <map>

#include "viewer-export/export/exporter.h"
#include "viewer-export/export/stacks/pprof_profile.h"
#include "viewer-export/export/run_extent.h"
#include "viewer-export/symbols/operation_names.h"

namespace gpuprof {
namespace {

// Sums are written out when there are this many, and pprof adds up what repeats.
constexpr size_t kMaxSums = 1 << 18;

struct Sum {
  uint64_t count = 0, time = 0;

  void Add(uint64_t more, int64_t duration) {
    count += more;
    time += duration;
  }
};

struct SampleKey {
  uint32_t tid;
  StackId stack;
  bool is_unsampled;

  auto operator<=>(const SampleKey&) const = default;
};

// Indexes rather than addresses keep the file the same from one conversion to the next.
struct LaunchKey {
  StackId stack;
  std::optional<uint32_t> call;
  uint32_t operation;
  format::Kind kind;

  auto operator<=>(const LaunchKey&) const = default;
};

struct Launches {
  const Label* call;
  const Label* operation;
  Name name;
  Sum sum;
};

std::string_view ProgramOf(std::span<const TraceFile> traces) {
  if (traces.empty()) return {};
  return std::ranges::max_element(traces, {}, [](auto& trace) { return trace.bytes.Size(); })
      ->process.program;
}

class PprofExporter : public Exporter, private Observer {
 public:
  explicit PprofExporter(const ExportJob& job)
      : job_(job),
        cpu_(GzipOutput(job.open("cpu.pprof")), "samples", "cpu", ProgramOf(job.traces)),
        gpu_(GzipOutput(job.open("gpu.pprof")), "operations", "gpu", ProgramOf(job.traces)) {}

  std::vector<Observer*> Observers() override { return {this}; }

  void Finish(const Notes& notes) override {
    const RunExtent extent = ExtentOf(job_.traces);
    for (PprofProfile* profile : {&cpu_, &gpu_}) {
      for (const std::string& note : notes.Lines()) profile->AddComment("Warning: " + note);
      profile->Finish(extent.start_since_epoch.value_or(0), extent.duration);
    }
  }

 private:
  void Begin(const TraceContext& trace) override {
    trace_ = &trace;
    operation_names_ = {};
  }

  void OnSample(const Sample& sample) override {
    if (sample.HasStack()) samples_[{sample.tid, sample.stack, false}].Add(1, sample.sampled);
    if (sample.unsampled != 0) samples_[{sample.tid, 0, true}].Add(0, sample.unsampled);
    if (samples_.size() >= kMaxSums) WriteSamples();
  }

  void OnOperation(const Operation& operation, const Call* launch) override {
    LaunchKey key{.operation = operation.label->index, .kind = operation.kind};
    const Caller caller = Caller::Of(operation, launch);
    if (caller.label != nullptr) {
      key.stack = caller.stack;
      key.call = caller.label->index;
    }
    Launches& row = launches_[key];
    if (row.sum.count == 0) {
      row = {caller.label, operation.label, operation_names_.Of(operation)};
    }
    row.sum.Add(1, operation.end - operation.start);
    if (launches_.size() >= kMaxSums) WriteLaunches();
  }

  void End() override {
    WriteSamples();
    WriteLaunches();
  }

  void WriteSamples() {
    for (const auto& [key, sum] : std::exchange(samples_, {})) {
      const Stack stack =
          key.is_unsampled ? Stack{{{Name(kUnsampledFrame)}}} : trace_->stacks.OfSample(key.stack);
      Write(cpu_, stack, sum, {{"thread", key.tid}});
    }
  }

  void WriteLaunches() {
    for (const auto& [key, row] : std::exchange(launches_, {})) {
      Stack stack = row.call == nullptr ? Stack{{{Name(kNoLaunchFrame)}}}
                                        : trace_->stacks.OfCall(key.stack, *row.call);
      stack.push_back({{row.name}});
      std::vector<PprofProfile::Tag> tags{{"device", row.operation->device}};
      if (const auto stream = row.operation->stream) tags.push_back({"stream", *stream});
      Write(gpu_, stack, row.sum, std::move(tags));
    }
  }

  void Write(PprofProfile& profile, const Stack& stack, const Sum& sum,
             std::vector<PprofProfile::Tag> tags) {
    std::vector<uint64_t> locations;
    for (size_t i = stack.size(); i-- > 0;) {
      locations.push_back(profile.LocationId(stack[i], trace_->stacks.ModuleOf(stack[i])));
    }
    tags.push_back({"rank", trace_->file.process.rank});
    tags.push_back({"pid", trace_->file.process.pid});
    profile.AddSample(locations, sum.count, sum.time, tags);
  }

  const ExportJob& job_;
  PprofProfile cpu_, gpu_;

  // Of the current trace.
  const TraceContext* trace_ = nullptr;
  OperationNames operation_names_;
  std::map<SampleKey, Sum> samples_;
  std::map<LaunchKey, Launches> launches_;
};

}  // namespace

std::unique_ptr<Exporter> MakePprofExporter(const ExportJob& job) {
  return std::make_unique<PprofExporter>(job);
}

}  // namespace gpuprof
