#include "viewer-export/input/gprof/frame_encoder.h"

#include <protozero/pbf_builder.hpp>
#include <ranges>

#include "viewer-export/base/invariant.h"

namespace gpuprof {
namespace {

using format::ColumnTag;
using format::Field;
using format::FrameTag;
using format::ShapesTag;
using format::StacksTag;
using format::TrackTag;
using protozero::pbf_builder;

constexpr size_t kMostNumberBytes = protozero::max_varint_length;

// These mostly count upwards.
bool HoldsDeltas(size_t field) { return field == Raw(Field::kId) || field == Raw(Field::kSeq); }

}  // namespace

void FrameEncoder::Add(TraceWriter::Track key, format::Kind kind, TraceWriter::LabelId label,
                       HostTime time, std::span<const FieldValue> values) {
  Track*& track = tracks_by_key_[key];
  if (track == nullptr) {
    track = &tracks_.emplace_back();
    track->tid = key.tid;
    most_column_bytes_ += (format::kMaxFields + 4) * kMostNumberBytes;
  }
  track->times.numbers.AddDelta(Raw(time), std::exchange(track->times.previous, Raw(time)));
  uint16_t fields = 0;
  for (auto [field, value] : values) {
    Invariant(field < format::kMaxFields && (fields >> field & 1) == 0,
              "an event has a field once");
    fields |= 1U << field;
    // The time of a GPU operation counts from the end of the one before.
    if (field == Raw(Field::kDuration) && IsGpuOperation(kind)) track->times.previous += value;
    if (field == Raw(Field::kStack)) value = IndexOf(static_cast<StackId>(value));
    Column& column = track->columns[field];
    if (HoldsDeltas(field)) {
      column.numbers.AddDelta(value, std::exchange(column.previous, value));
    } else {
      column.numbers.Add(value);
    }
  }
  track->shapes.Add(ShapeIndex(kind, label, fields));
  most_column_bytes_ += (values.size() + 2) * kMostNumberBytes;
}

uint32_t FrameEncoder::IndexOf(TraceWriter::LabelId label) {
  if (label == TraceWriter::LabelId::kNone) return 0;
  const auto [found, is_new] = labels_.try_emplace(Raw(label), labels_.size() + 1);
  if (is_new) {
    pbf_builder<FrameTag>(definitions_).add_bytes(FrameTag::kLabels, tables_.labels.at(Raw(label)));
  }
  return found->second;
}

uint32_t FrameEncoder::ModuleIndex(uint32_t module) {
  if (module == 0) return 0;
  const auto [found, is_new] = modules_.try_emplace(module, modules_.size() + 1);
  if (is_new) {
    pbf_builder<FrameTag>(definitions_).add_bytes(FrameTag::kModules, tables_.modules[module]);
  }
  return found->second;
}

uint32_t FrameEncoder::IndexOf(StackId stack) {
  std::vector<StackId> undefined;  // Innermost first.
  for (; stack != StackId::kNone && !stacks_.contains(Raw(stack));
       stack = tables_.nodes.at(Raw(stack)).caller) {
    undefined.push_back(stack);
  }
  uint32_t index = stack == StackId::kNone ? 0 : stacks_.at(Raw(stack));
  for (const StackId id : std::views::reverse(undefined)) {
    const uint32_t caller = std::exchange(index, stacks_.size() + 1);
    const WriterTables::Node& node = tables_.nodes[Raw(id)];
    stacks_[Raw(id)] = index;
    distances_.Add(index - caller);
    node_modules_.Add(ModuleIndex(node.module));
    addresses_.Add(node.address);
    most_column_bytes_ += 3 * kMostNumberBytes;
  }
  return index;
}

uint32_t FrameEncoder::ShapeIndex(format::Kind kind, TraceWriter::LabelId label, uint16_t fields) {
  const uint64_t key = uint64_t{Raw(label)} << 32 | uint64_t{Raw(kind)} << 16 | fields;
  const auto [found, is_new] = shapes_.try_emplace(key, shapes_.size() + 1);
  if (is_new) {
    shape_kinds_.Add(Raw(kind));
    shape_labels_.Add(IndexOf(label));
    shape_fields_.Add(fields);
    most_column_bytes_ += 3 * kMostNumberBytes;
  }
  return found->second;
}

std::string FrameEncoder::Finish() {
  std::string message = std::move(definitions_);
  pbf_builder<FrameTag> frame(message);
  {
    pbf_builder<StacksTag> stacks(frame, FrameTag::kStacks);
    distances_.MoveTo(stacks, StacksTag::kParentDistance);
    node_modules_.MoveTo(stacks, StacksTag::kModule);
    addresses_.MoveTo(stacks, StacksTag::kAddress);
  }
  {
    pbf_builder<ShapesTag> shapes(frame, FrameTag::kShapes);
    shape_kinds_.MoveTo(shapes, ShapesTag::kKind);
    shape_labels_.MoveTo(shapes, ShapesTag::kLabel);
    shape_fields_.MoveTo(shapes, ShapesTag::kFields);
  }
  for (Track& track : tracks_) {
    pbf_builder<TrackTag> encoded(frame, FrameTag::kTracks);
    encoded.add_uint32(TrackTag::kTid, Raw(track.tid));
    track.shapes.MoveTo(encoded, TrackTag::kShape);
    track.times.numbers.MoveTo(encoded, TrackTag::kTimeDelta);
    for (size_t field = 0; field < track.columns.size(); ++field) {
      format::PackedColumn& numbers = track.columns[field].numbers;
      if (numbers.Empty()) continue;
      pbf_builder<ColumnTag> column(encoded, TrackTag::kColumns);
      column.add_uint32(ColumnTag::kField, field);
      numbers.MoveTo(column, HoldsDeltas(field) ? ColumnTag::kDeltas : ColumnTag::kValues);
    }
  }
  return message;
}

}  // namespace gpuprof
