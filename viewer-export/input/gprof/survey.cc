#include "viewer-export/input/gprof/survey.h"

#include <algorithm>

#include "viewer-export/input/gprof/event_decoder.h"
#include "viewer-export/input/gprof/messages.h"
#include "viewer-export/input/gprof/wire.h"
#include "viewer-export/model/gpu_survey.h"

namespace gpuprof {
namespace {

using format::FrameTag;
using format::Kind;
using format::ShapesTag;

// Calls `visit` with the kind and the encoded label of each of a frame's shapes, up to any damage.
// The pass that reads the events reports that.
template <typename Visit>
void ForEachShape(std::string_view frame, Visit visit) try {
  std::vector<std::string_view> labels(1);
  Varints kinds, indexes;
  ForEachField<FrameTag>(frame, [&](FrameTag tag, const WireField& field) {
    if (tag == FrameTag::kLabels) labels.push_back(field.bytes);
    if (tag != FrameTag::kShapes) return;
    ForEachField<ShapesTag>(field.bytes, [&](ShapesTag column, const WireField& values) {
      if (column == ShapesTag::kKind) kinds = Varints(values.bytes);
      if (column == ShapesTag::kLabel) indexes = Varints(values.bytes);
    });
  });
  while (!kinds.Empty()) {
    const auto kind = static_cast<Kind>(std::min<uint64_t>(kinds.Next(), UINT8_MAX));
    visit(kind, Indexed(labels, indexes.Next()));
  }
} catch (const MalformedMessage&) {
  return;
}

// Unlike ParseLabel, it interns no name.
DeviceId DeviceOf(std::string_view label) {
  DeviceId device{};
  ForEachField<format::LabelTag>(label, [&](format::LabelTag tag, const WireField& field) {
    if (tag == format::LabelTag::kDevice) device = static_cast<DeviceId>(field.number);
  });
  return device;
}

bool IsCaptureEdge(Kind kind) { return kind == Kind::kCaptureBegin || kind == Kind::kCaptureEnd; }

// Takes events on a clock whose run began at `start`.
struct CaptureEdges : EventSink {
  explicit CaptureEdges(HostTime its_start) : start(its_start) {}

  void OnEvent(const Event& event) override {
    if (!IsCaptureEdge(event.kind)) return;
    found.push_back({event.Get(format::Field::kCount), start + Raw(event.time),
                     event.kind == Kind::kCaptureBegin});
  }
  void OnLostEvents() override {}

  HostTime start;
  std::vector<Survey::CaptureEdge> found;
};

}  // namespace

Survey SurveyFrames(const TraceBytes& bytes, const Process& process, Survey::Questions questions) {
  Survey survey{.may_have_gpu_work = !questions.gpu_work,
                .may_have_transfers = !questions.transfers};
  CaptureEdges edges(process.started_at);
  EventDecoder decoder({.run_start = edges.start}, edges);
  GpuSurvey gpus;

  FrameReader reader(bytes);
  for (uint64_t offset = 0; questions.Any();) {
    const std::optional<Frame> frame = reader.After(offset);
    if (!frame) break;
    offset = frame->end;
    bool has_edges = false;
    ForEachShape(frame->message, [&](Kind kind, std::string_view label) {
      survey.may_have_gpu_work |= format::IsGpuOperation(kind);
      survey.may_have_transfers |= format::IsTransfer(kind);
      has_edges |= IsCaptureEdge(kind);
      if (!questions.gpus) return;
      if (kind == Kind::kDevice) gpus.AddDevice(ParseLabel(label));
      if (format::IsGpuOperation(kind)) gpus.AddWork(DeviceOf(label));
    });
    if (questions.captures && has_edges) decoder.Decode(frame->message);
    if (gpus.IsInVain() || (questions.transfers && survey.may_have_transfers))
      questions.gpus = false;
    questions.gpu_work = !survey.may_have_gpu_work;
    questions.transfers = !survey.may_have_transfers;
  }

  if (questions.captures) survey.capture_edges = std::move(edges.found);
  survey.gpus = gpus.Of(process);
  return survey;
}

}  // namespace gpuprof
