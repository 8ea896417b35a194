#include "viewer-export/job/gpu_survey.h"

#include <algorithm>
#include <set>
#include <vector>

#include "viewer-export/model/gpu_id.h"
#include "viewer-export/input/gprof/wire.h"

namespace gpuprof {
namespace {

using format::FrameTag;
using format::Kind;
using format::ShapesTag;

// Calls `visit` with the kind and the encoded label of each of a frame's shapes.
template <typename Visit>
void ForEachShape(std::string_view frame, Visit visit) {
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
}

// Unlike ParseLabel, it interns no name.
uint32_t DeviceOf(std::string_view label) {
  uint32_t device = 0;
  ForEachField<format::LabelTag>(label, [&](format::LabelTag tag, const WireField& field) {
    if (tag == format::LabelTag::kDevice) device = field.number;
  });
  return device;
}

}  // namespace

std::map<uint32_t, SeenGpu> SurveyGpus(const TraceFile& trace) {
  std::map<uint32_t, Label> described;
  std::set<uint32_t> worked;
  const auto has_uuid = [](const auto& entry) { return !entry.second.uuid.Empty(); };
  FrameReader reader(trace.bytes);
  for (auto frame = reader.After(0); frame; frame = reader.After(frame->end)) {
    try {
      ForEachShape(frame->message, [&](Kind kind, std::string_view label) {
        if (kind == Kind::kDevice) described[DeviceOf(label)] = ParseLabel(label);
        if (format::IsGpuOperation(kind)) worked.insert(DeviceOf(label));
      });
    } catch (const MalformedMessage&) {
      continue;  // The pass that reads the events reports the damage.
    }
    // A recorder that gave no UUID will give none later.
    if (!described.empty() && std::ranges::none_of(described, has_uuid)) break;
  }

  std::map<uint32_t, SeenGpu> gpus;
  for (const auto& [device, label] : described) {
    if (label.uuid.Empty()) continue;
    gpus[device] = {GpuId(trace.process, device, &label), worked.contains(device)};
  }
  return gpus;
}

}  // namespace gpuprof
