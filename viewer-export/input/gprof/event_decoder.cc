#include "viewer-export/input/gprof/event_decoder.h"

#include <algorithm>
#include <bit>
#include <span>

#include "viewer-export/input/gprof/messages.h"
#include "viewer-export/input/gprof/wire.h"

namespace gpuprof {
namespace {

using format::ColumnTag;
using format::Field;
using format::FrameTag;
using format::ShapesTag;
using format::StacksTag;
using format::TrackTag;

struct Column {
  Varints numbers;
  bool holds_deltas = false;
  uint64_t value = 0;

  uint64_t Next() { return value = holds_deltas ? value + numbers.NextDelta() : numbers.Next(); }
};
using Columns = std::array<Column, format::kMaxFields>;

void AddColumn(Columns& columns, std::string_view message) {
  uint64_t index = 0;
  Column column;
  ForEachField<ColumnTag>(message, [&](ColumnTag tag, const WireField& field) {
    if (tag == ColumnTag::kField) index = field.number;
    if (tag == ColumnTag::kValues) column = {Varints(field.bytes), false};
    if (tag == ColumnTag::kDeltas) column = {Varints(field.bytes), true};
  });
  if (index < columns.size()) columns[index] = column;
}

void TranslatePeer(Event& event, const GroupRanks& peers) {
  const std::optional<Rank> rank = peers.Of(event.Get(Field::kPeer));
  event.values[Raw(Field::kPeer)] = Raw(rank.value_or(Rank{}));
  if (!rank) event.fields &= ~format::Bit(Field::kPeer);
}

}  // namespace

std::vector<StackId> DecodeStacks(std::string_view frame_message, StackTable& stacks) {
  const auto lock = stacks.Lock();
  std::vector<const StackTable::NumberedModule*> modules{nullptr};
  std::string_view nodes;
  ForEachField<FrameTag>(frame_message, [&](FrameTag tag, const WireField& field) {
    if (tag == FrameTag::kStacks) nodes = field.bytes;
    if (tag == FrameTag::kModules) modules.push_back(stacks.Intern(ParseModule(field.bytes)));
  });

  Varints distances, module_indexes, addresses;
  ForEachField<StacksTag>(nodes, [&](StacksTag tag, const WireField& field) {
    if (tag == StacksTag::kParentDistance) distances = Varints(field.bytes);
    if (tag == StacksTag::kModule) module_indexes = Varints(field.bytes);
    if (tag == StacksTag::kAddress) addresses = Varints(field.bytes);
  });
  std::vector ids{StackId::kNone};
  while (!distances.Empty()) {
    const StackId caller = Indexed(ids, ids.size() - distances.Next());
    ids.push_back(stacks.Add(caller, Indexed(modules, module_indexes.Next()), addresses.Next()));
  }
  return ids;
}

bool EventDecoder::Decode(std::string_view frame_message) try {
  ReadShapes(frame_message);
  if (!shapes_.empty() && std::ranges::none_of(shapes_, &Shape::is_needed)) return true;
  stack_ids_ = DecodeStacks(frame_message, sink_.stacks);
  ForEachField<FrameTag>(frame_message, [&](FrameTag tag, const WireField& field) {
    if (tag == FrameTag::kTracks) ReadTrack(field.bytes);
  });
  return true;
} catch (const MalformedMessage&) {
  return false;
}

const GroupRanks* EventDecoder::Translate(Label& label) const {
  static const GroupRanks kUnknown;
  if (label.peer_is_member) {
    const auto found = groups_.others.find(label.communicator);
    if (found == groups_.others.end()) return &kUnknown;
    label.communicator = found->second.id;
    return found->second.ranks.get();
  }
  const bool is_mpis =
      label.transfer != format::TransferType::kNone && label.api != format::Api::kNccl;
  if (!is_mpis || !groups_.mpi_world) return nullptr;
  if (label.communicator != CommunicatorId::kUnknown) {
    // This leaves the ids of the job's first world as they are.
    label.communicator = static_cast<CommunicatorId>(
        Raw(label.communicator) ^ Raw(groups_.mpi_world->id) ^ Raw(CommunicatorId::kWorld));
  }
  return groups_.mpi_world->ranks.get();
}

EventDecoder::KnownLabel EventDecoder::Intern(std::string_view label_message) {
  KnownLabel& known = labels_by_message_[std::string(label_message)];
  if (known.label == nullptr) {
    Label& label = sink_.labels.emplace_back(ParseLabel(label_message));
    label.index = sink_.labels.size() - 1;
    known = {&label, Translate(label)};
  }
  return known;
}

void EventDecoder::ReadShapes(std::string_view frame_message) {
  std::vector<KnownLabel> labels{Intern("")};
  std::string_view shapes;
  ForEachField<FrameTag>(frame_message, [&](FrameTag tag, const WireField& field) {
    if (tag == FrameTag::kLabels) labels.push_back(Intern(field.bytes));
    if (tag == FrameTag::kShapes) shapes = field.bytes;
  });

  Varints kinds, label_indexes, fields;
  ForEachField<ShapesTag>(shapes, [&](ShapesTag tag, const WireField& field) {
    if (tag == ShapesTag::kKind) kinds = Varints(field.bytes);
    if (tag == ShapesTag::kLabel) label_indexes = Varints(field.bytes);
    if (tag == ShapesTag::kFields) fields = Varints(field.bytes);
  });
  shapes_.clear();
  while (!kinds.Empty()) {
    const auto kind = static_cast<format::Kind>(std::min<uint64_t>(kinds.Next(), UINT8_MAX));
    const auto its_fields = static_cast<uint16_t>(fields.Next());
    const auto [label, peers] = Indexed(labels, label_indexes.Next());
    const bool has_peer = (its_fields & format::Bit(Field::kPeer)) != 0;
    shapes_.push_back(
        {kind, sink_.Needs(kind, *label), its_fields, label, has_peer ? peers : nullptr});
  }
}

[[gnu::flatten]] void EventDecoder::ReadTrack(std::string_view message) {
  Event event{};
  Varints shapes, times;
  Columns columns;
  ForEachField<TrackTag>(message, [&](TrackTag tag, const WireField& field) {
    if (tag == TrackTag::kTid) event.tid = static_cast<Tid>(field.number);
    if (tag == TrackTag::kShape) shapes = Varints(field.bytes);
    if (tag == TrackTag::kTimeDelta) times = Varints(field.bytes);
    if (tag == TrackTag::kColumns) AddColumn(columns, field.bytes);
  });

  const std::span<const Shape> known = shapes_;
  const std::span<const StackId> stack_ids = stack_ids_;
  for (Varints rest = shapes; !rest.Empty() && !Indexed(known, rest.Next() - 1).is_needed;) {
    if (rest.Empty()) return;
  }
  for (uint64_t time = 0; !shapes.Empty();) {
    const Shape& shape = Indexed(known, shapes.Next() - 1);
    time += times.NextDelta();
    event.kind = shape.kind;
    event.fields = shape.fields;
    event.label = shape.label;
    event.time = clock_.ToRun(HostTime{time});
    for (unsigned rest = shape.fields; rest != 0; rest &= rest - 1) {
      const int index = std::countr_zero(rest);
      const uint64_t value = columns[index].Next();
      event.values[index] = Field(index) == Field::kStack ? Raw(Indexed(stack_ids, value)) : value;
    }
    if (shape.peers != nullptr) TranslatePeer(event, *shape.peers);
    if (format::IsGpuOperation(shape.kind)) time += event.Get(Field::kDuration);
    if (shape.is_needed) sink_.OnEvent(event);
  }
}

}  // namespace gpuprof
