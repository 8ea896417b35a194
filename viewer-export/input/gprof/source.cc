// Our own traces as an input. docs/internals/format.md describes them.
#include "viewer-export/input/gprof/source.h"

#include "viewer-export/base/error.h"
#include "viewer-export/base/progress.h"
#include "viewer-export/input/gprof/event_decoder.h"
#include "viewer-export/input/gprof/frame_order.h"
#include "viewer-export/input/gprof/packed_symbols.h"
#include "viewer-export/input/gprof/survey.h"
#include "viewer-export/input/gprof/trace_health.h"
#include "viewer-export/input/gprof_files.h"
#include "viewer-export/input/input_format.h"

namespace gpuprof {
namespace {

class GprofSource final : public EventSource {
 public:
  explicit GprofSource(TraceFile file = {}) : file_(std::move(file)) {}

  Survey TakeSurvey(const Trace& trace, Survey::Questions questions) const override {
    return SurveyFrames(file_.bytes, trace.process, questions);
  }

  TraceLosses Read(const Trace& trace, EventSink& sink, Notes& notes) const override {
    TraceHealth health{.damaged_bytes = file_.lost_bytes};
    EventDecoder decoder(trace.clock, sink, trace.groups);
    FrameReader reader(file_.bytes);
    FrameOrder order;
    uint64_t offset = reader.StartOfFrames();
    for (auto frame = reader.After(offset); frame; frame = reader.After(offset)) {
      health.damaged_bytes += frame->begin - offset;
      trace_bytes_done += frame->end - offset;
      offset = frame->end;
      const auto status = ParseFrameStatus(frame->message);
      // A frame that was read before would double its events.
      if (const auto missing = status ? order.Admit(frame->sequence, *status) : std::nullopt) {
        health.missing_frames += *missing;
        health.Add(*status);
        if (*missing != 0) sink.OnLostEvents();
        if (decoder.Decode(frame->message)) continue;
        ++health.missing_frames;
        sink.OnLostEvents();
      }
      health.damaged_bytes += frame->end - frame->begin;
    }
    // A running process may be in the middle of a write.
    if (!file_.info.running) health.cut_bytes = file_.bytes.Size() - offset;
    health.Explain(file_, trace.process.rank, notes);
    return {health.Dropped(), health.damaged_bytes + health.cut_bytes};
  }

  ResolvedAddresses ReadSymbols() const override { return ReadPackedSymbols(file_); }
  RecordedFunctions ReadFunctions() const override { return ReadRecordedFunctions(file_); }
  void Serialise(Archive& archive) override { archive(file_); }

  const ScratchBytes& Scratch() const { return file_.bytes.scratch; }

 private:
  TraceFile file_;
};

std::vector<Trace> AsTraces(std::optional<TraceFile> file) {
  if (!file) return {};
  Trace trace{file->info};
  trace.source = std::make_shared<GprofSource>(std::move(*file));
  return {std::move(trace)};
}

}  // namespace

extern constexpr InputFormat kGprofInput{
    .is_listed = [](std::string_view path) { return path.ends_with(kTraceSuffix); },
    .recognise =
        [](const std::string& /*path*/, std::string_view /*head*/) {
          return Content::kOther;  // Under another name, it is one that is being written.
        },
    .open = [](const std::string& path) { return AsTraces(OpenTraceFile(path)); },
    .make_empty_source = MakeEmptyGprofSource};

std::shared_ptr<EventSource> MakeEmptyGprofSource() { return std::make_shared<GprofSource>(); }

Trace OpenScratchTrace(const std::string& path, ScratchBytes bytes) {
  return std::move(AsTraces(OpenTraceFile(path, std::move(bytes))).at(0));
}

bool WasJustImported(const Trace& trace) {
  return dynamic_cast<const GprofSource&>(*trace.source).Scratch().Size() != 0;
}

void SaveImported(const Trace& trace, Output& output) {
  dynamic_cast<const GprofSource&>(*trace.source).Scratch().CopyTo(output);
  output.Finish();
}

Trace OpenTraceInMemory(const std::string& name, std::string content) {
  std::vector<Trace> traces = AsTraces(OpenTraceFile(name, std::move(content)));
  if (traces.empty()) throw Error(name + " is not a gpuprof trace");
  return std::move(traces[0]);
}

}  // namespace gpuprof
