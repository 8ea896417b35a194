// Profiles for pprof: CPU time by sampled stack, and GPU time by launch stack.

#include "viewer-export/derive/stack_weights.h"
#include "viewer-export/export/exporter.h"
#include "viewer-export/export/run_extent.h"
#include "viewer-export/export/stacks/pprof_profile.h"

namespace gpuprof {

extern const FormatSpec kPprofFormat;

namespace {

class PprofExporter : public Exporter, private Observer {
 public:
  PprofExporter(Facts& facts, const ExportRequest& request)
      : request_(request),
        cpu_(GzipOutput(request.open(kPprofFormat, "cpu.pprof")), "samples", "cpu",
             ProgramOf(request.traces)),
        gpu_(GzipOutput(request.open(kPprofFormat, "gpu.pprof")), "operations", "gpu",
             ProgramOf(request.traces)),
        samples_(facts.Get<SampleWeights>(true)),
        launches_(facts.Get<LaunchWeights>()) {
    facts.Attach(static_cast<Observer&>(*this));
  }

  void Finish(const Notes& notes) override {
    const RunExtent extent = ExtentOf(request_.traces);
    for (PprofProfile* profile : {&cpu_, &gpu_}) {
      for (const std::string& note : notes.Lines()) profile->AddComment("Warning: " + note);
      profile->Finish(extent.start_since_epoch.value_or(0), extent.duration);
    }
  }

 private:
  void Begin(const TraceContext& context) override { context_ = &context; }

  void End() override {
    samples_.ForEach([&](const SampledStack& stack) {
      Write(cpu_, stack.frames, stack.weight, {{"thread", Raw(stack.tid)}});
    });
    launches_.ForEach([&](const LaunchStack& stack) {
      std::vector<PprofProfile::Tag> tags{{"device", Raw(stack.operation.device)}};
      if (const auto stream = stack.operation.stream) tags.push_back({"stream", Raw(*stream)});
      Write(gpu_, stack.frames, stack.weight, std::move(tags));
    });
  }

  void Write(PprofProfile& profile, const Stack& stack, const Weight& weight,
             std::vector<PprofProfile::Tag> tags) {
    std::vector<uint64_t> locations;
    for (size_t i = stack.size(); i-- > 0;) {
      locations.push_back(profile.LocationId(stack[i], context_->stacks.ModuleOf(stack[i])));
    }
    tags.push_back({"rank", Raw(context_->trace.process.rank)});
    tags.push_back({"pid", Raw(context_->trace.process.pid)});
    profile.AddSample(locations, weight.count, weight.time, tags);
  }

  const ExportRequest& request_;
  PprofProfile cpu_, gpu_;
  const SampleWeights& samples_;
  const LaunchWeights& launches_;
  const TraceContext* context_ = nullptr;
};

}  // namespace

constexpr FormatSpec kPprofFormat{.name = "pprof", .make = MakeExporter<PprofExporter>};

}  // namespace gpuprof
