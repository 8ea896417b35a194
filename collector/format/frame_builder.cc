#include "collector/format/frame_builder.h"

#include <bit>

#include "collector/format/framing.h"

namespace gpuprof::format {
namespace {

using protozero::pbf_builder;

constexpr uint16_t kDeltaCoded = Bit(Field::kId) | Bit(Field::kSeq) | Bit(Field::kOpId) |
                                 Bit(Field::kGraphNode) | Bit(Field::kAddress) |
                                 Bit(DefinitionField::kKey);
constexpr size_t kMaxEntryBytes = 4 * kMaxNameBytes;
constexpr size_t kMaxVarint = protozero::max_varint_length;

}  // namespace

std::optional<Entry> EntryAt(std::span<const uint64_t> table, uint64_t reference) {
  if (reference == 0 || reference > table.size()) return std::nullopt;
  const auto header = std::bit_cast<EntryHeader>(table[reference - 1]);
  if (header.size > std::min(kMaxEntryBytes, 8 * (table.size() - reference)) ||
      header.name_size > header.size) {
    return std::nullopt;
  }
  return Entry{{reinterpret_cast<const char*>(table.data() + reference), header.size},
               header.name_size};
}

bool FrameBuilder::Add(ChannelView channel, Cursor& cursor, uint64_t head, const ClockMap& clock) {
  if (head - cursor.position > channel.ring.size()) return false;
  while (AddTrack(channel, cursor.position, head, clock)) {
    EndTrack(cursor.tid);
    const auto word = [&](uint64_t i) {
      return channel.ring[(cursor.position + i) & (channel.ring.size() - 1)];
    };
    cursor = {cursor.position + 2, word(1)};
  }
  const bool intact = cursor.position == head || Full();
  EndTrack(cursor.tid);
  channel_shapes_.Clear();
  recent_shapes_ = {};
  channel_labels_.Clear();
  channel_stacks_.Clear();
  channel_functions_.Clear();
  return intact;
}

// Makes ready what the next record needs. AddKnown then adds it, and as many more as it can.
bool FrameBuilder::AddTrack(ChannelView channel, uint64_t& position, uint64_t head,
                            const ClockMap& clock) {
  constexpr uint64_t kWordsAtOnce = 512;
  const auto word = [&](uint64_t i) {
    return channel.ring[(position + i) & (channel.ring.size() - 1)];
  };
  ClockSegment segment;
  previous_time_ = 0;
  for (uint64_t reserved_until = position; head - position >= 2 && !Full();) {
    const uint64_t header = word(0);
    const auto record = std::bit_cast<RecordHeader>(header);
    const size_t words = record.Words();
    if (record.kind == kOwnerRecord) return words == 2;
    if (words > head - position) break;

    if ((record.fields & Bit(Field::kStack)) != 0 && channel_stacks_.Find(word(2)) == 0 &&
        NewStack(word(2), channel) == 0) {
      break;
    }
    if (channel_shapes_.Find(header) == 0 && NewShape(record, channel) == 0) break;
    if (!IsGpuOperation(record.kind) && !segment.Covers(word(1)))
      segment = clock.SegmentAt(word(1));

    if (reserved_until - position < words) {
      // A record has two words at least, and one value in each column at most.
      track_shapes_.Reserve(kWordsAtOnce / 2);
      track_times_.Reserve(kWordsAtOnce / 2);
      for (PackedColumn& column : track_fields_) column.Reserve(kWordsAtOnce / 2);
      reserved_until = position + kWordsAtOnce;
    }
    const uint64_t room = (kTargetBytes - std::min(size_bound_, kTargetBytes)) / kMaxVarint;
    const uint64_t most =
        std::max<uint64_t>(words, std::min({room, head - position, reserved_until - position}));
    const uint64_t added = AddKnown(channel.ring, position, most, segment);
    if (added == 0) break;
    position += added;
    size_bound_ += added * kMaxVarint;
  }
  return false;
}

// This loop is most of the writer's time. It calls nothing, and keeps what it can in local
// variables, which the compiler need not read again after each byte is stored.
[[gnu::noinline]] uint64_t FrameBuilder::AddKnown(std::span<const uint64_t> ring, uint64_t start,
                                                  uint64_t most_words, const ClockSegment segment) {
  const auto word = [words = ring.data(), mask = ring.size() - 1](uint64_t at) {
    return words[at & mask];
  };
  PackedColumn::End shapes = track_shapes_.Reserved(), times = track_times_.Reserved();
  uint64_t position = start, previous_time = previous_time_;
  for (const uint64_t end = start + most_words; position != end;) {
    const uint64_t header = word(position);
    const auto record = std::bit_cast<RecordHeader>(header);
    RecentShape& shape = recent_shapes_[header * 0x9E3779B97F4A7C15 >> 56];
    if (shape.header != header || shape.words > end - position) [[unlikely]] {
      const uint32_t index = channel_shapes_.Find(header);
      if (index == 0 || record.Words() > end - position) break;
      shape = {header, index, static_cast<uint32_t>(record.Words())};
    }

    uint64_t time = word(position + 1), next = position + 2;
    const bool on_gpu = IsGpuOperation(record.kind);
    if (!on_gpu) {
      // The first record's segment may be only the nearest.
      if (!segment.Covers(time) && position != start) break;
      time = segment.ToNs(time);
    }
    if ((record.fields & Bit(Field::kStack)) != 0) {
      const uint32_t stack = channel_stacks_.Find(word(next++));
      if (stack == 0) break;
      track_fields_[static_cast<size_t>(Field::kStack)].Reserved().Add(stack);
    }
    shapes.Add(shape.index);
    times.AddUnevenDelta(time, std::exchange(previous_time, time));
    for (unsigned rest = record.fields & ~Bit(Field::kStack); rest != 0; rest &= rest - 1) {
      const unsigned field = std::countr_zero(rest);
      const uint64_t value = word(next++);
      PackedColumn::End& column = track_fields_[field].Reserved();
      if ((kDeltaCoded >> field & 1) != 0) {
        column.AddDelta(value, std::exchange(previous_fields_[field], value));
      } else {
        column.Add(value);
      }
      if (on_gpu && field == static_cast<unsigned>(Field::kDuration)) previous_time += value;
    }
    position = next;
  }
  track_shapes_.Reserved() = shapes;
  track_times_.Reserved() = times;
  previous_time_ = previous_time;
  return position - start;
}

uint32_t FrameBuilder::NewShape(RecordHeader record, ChannelView channel) {
  const uint32_t label = record.label == 0 ? 0 : LabelOf(record.label, channel);
  if (record.label != 0 && label == 0) return 0;
  shape_kinds_.Add(static_cast<uint64_t>(record.kind));
  shape_labels_.Add(label);
  shape_fields_.Add(record.fields);
  size_bound_ += 3 * kMaxVarint;
  return channel_shapes_.At(std::bit_cast<uint64_t>(record)) = ++shape_count_;
}

uint32_t FrameBuilder::LabelOf(uint32_t reference, ChannelView channel) {
  uint32_t& index = channel_labels_.At(reference);
  if (index != 0) return index;
  const auto entry = EntryAt(channel.dictionary, reference);
  if (!entry) return 0;

  // The name needs a tag and a length; the other fields are encoded already.
  char prefix[1 + kMaxVarint] = {static_cast<uint32_t>(LabelTag::kName) << 3 | 2};
  const size_t prefix_size = 1 + protozero::add_varint_to_buffer(prefix + 1, entry->name_size);
  pbf_builder<FrameTag>(message_).add_bytes_vectored(
      FrameTag::kLabels, std::string_view(prefix, prefix_size), entry->bytes);
  size_bound_ += entry->bytes.size() + 2 * kMaxVarint;
  return index = ++label_count_;
}

uint32_t FrameBuilder::NewStack(uint64_t reference, ChannelView channel) {
  const auto entry = EntryAt(channel.dictionary, reference);
  const size_t depth = entry ? entry->bytes.size() / sizeof(StackFrame) : 0;
  if (depth > kMaxStackDepth) return 0;

  uint32_t caller = 0;
  for (size_t i = depth; i-- > 0;) {
    StackFrame frame = channel.dictionary[reference + i];
    const bool is_script = frame >> kAddressBits == kScriptModule;
    const uint32_t function =
        is_script ? FunctionOf((frame & kAddressMask) >> kLineBits, channel) : 0;
    if (is_script && function == 0) return 0;
    // Nodes are shared between channels, whose references are not.
    if (is_script) frame = ScriptFrame(function, frame & kLineMask);
    uint32_t& node = nodes_.At(frame, caller);
    if (node == 0) {
      node = ++node_count_;
      node_distances_.Add(node - caller);
      const uint32_t module = is_script ? function : ModuleOf(frame >> kAddressBits);
      if (!is_script && frame > kInferredStepFrame) native_frames_.push_back(frame);
      node_modules_.Add(module);
      node_addresses_.Add(frame & (is_script ? kLineMask : kAddressMask));
      size_bound_ += 3 * kMaxVarint;
    }
    caller = node;
  }
  return channel_stacks_.At(reference) = caller;
}

uint32_t FrameBuilder::ModuleOf(uint32_t reference) {
  const auto entry = EntryAt(tables_.modules, reference);
  if (!entry) return 0;
  uint32_t& index = modules_.At(reference);
  if (index != 0) return index;
  if (size_bound_ > kDamagedBytes) return 0;
  pbf_builder<FrameTag>(message_).add_bytes(FrameTag::kModules, entry->bytes.data(),
                                            entry->bytes.size());
  size_bound_ += entry->bytes.size() + kMaxVarint;
  return index = ++module_count_;
}

uint32_t FrameBuilder::FunctionOf(uint32_t reference, ChannelView channel) {
  uint32_t& index = channel_functions_.At(reference);
  if (index != 0) return index;
  const auto entry = EntryAt(channel.dictionary, reference);
  if (!entry || size_bound_ > kDamagedBytes) return 0;
  const std::string_view name = entry->bytes.substr(0, entry->name_size);
  const std::string_view file = entry->bytes.substr(entry->name_size);
  pbf_builder<FrameTag> frame(message_);
  pbf_builder<ModuleTag> module(frame, FrameTag::kModules);
  module.add_bytes(ModuleTag::kPath, file.data(), file.size());
  module.add_bytes(ModuleTag::kFunction, name.data(), name.size());
  size_bound_ += entry->bytes.size() + 2 * kMaxVarint;
  return index = ++module_count_;
}

void FrameBuilder::EndTrack(uint64_t tid) {
  if (track_shapes_.Empty()) return;
  pbf_builder<FrameTag> frame(message_);
  pbf_builder<TrackTag> track(frame, FrameTag::kTracks);
  track.add_uint32(TrackTag::kTid, tid);
  track_shapes_.MoveTo(track, TrackTag::kShape);
  track_times_.MoveTo(track, TrackTag::kTimeDelta);
  for (unsigned field = 0; field < kMaxFields; ++field) {
    if (track_fields_[field].Empty()) continue;
    pbf_builder<ColumnTag> column(track, TrackTag::kColumns);
    column.add_uint32(ColumnTag::kField, field);
    const bool deltas = (kDeltaCoded >> field & 1) != 0;
    track_fields_[field].MoveTo(column, deltas ? ColumnTag::kDeltas : ColumnTag::kValues);
    size_bound_ += kMaxVarint;
  }
  size_bound_ += 2 * kMaxVarint;
  previous_fields_ = {};
}

void FrameBuilder::AddFacts(const FrameFacts& facts) {
  pbf_builder<FrameTag> frame(message_);
  if (!facts.process.empty()) {
    frame.add_bytes(FrameTag::kProcess, facts.process.data(), facts.process.size());
    for (const auto& slot : tables_.notices) {
      std::string_view text = View(slot);
      const bool is_remark = text.starts_with(kRemarkMark);
      if (is_remark) text.remove_prefix(kRemarkMark.size());
      if (text.empty()) continue;
      frame.add_bytes(is_remark ? FrameTag::kRemarks : FrameTag::kNotices, text.data(),
                      text.size());
    }
  }
  for (unsigned reason = 0; reason < kMaxLossReasons; ++reason) {
    const uint64_t count = Load(tables_.losses[reason]);
    if (count == 0) continue;
    pbf_builder<LossTag> loss(frame, FrameTag::kLosses);
    loss.add_uint32(LossTag::kReason, reason);
    loss.add_uint64(LossTag::kCount, count);
  }
  frame.add_uint64(FrameTag::kAliveAt, facts.alive_at);
  frame.add_sint64(FrameTag::kWallOffset, facts.wall_offset);
  if (facts.kept_from != 0) frame.add_uint64(FrameTag::kKeptFrom, facts.kept_from);
  if (facts.discarded != 0) frame.add_uint64(FrameTag::kDiscarded, facts.discarded);
  if (facts.kept_part != 0) frame.add_uint32(FrameTag::kKeptPart, facts.kept_part);
  if (facts.more_is_kept) frame.add_bool(FrameTag::kMoreIsKept, true);
  if (facts.ending) {
    pbf_builder<EndTag> end(frame, FrameTag::kEnd);
    end.add_uint32(EndTag::kReason, static_cast<uint32_t>(*facts.ending));
    end.add_uint64(EndTag::kTime, facts.alive_at);
  }
}

std::string_view FrameBuilder::Finish(const FrameFacts& facts) {
  AddFacts(facts);
  message_ += facts.functions;
  native_frames_.clear();
  pbf_builder<FrameTag> frame(message_);
  if (node_count_ > 0) {
    pbf_builder<StacksTag> stacks(frame, FrameTag::kStacks);
    node_distances_.MoveTo(stacks, StacksTag::kParentDistance);
    node_modules_.MoveTo(stacks, StacksTag::kModule);
    node_addresses_.MoveTo(stacks, StacksTag::kAddress);
  }
  if (shape_count_ > 0) {
    pbf_builder<ShapesTag> shapes(frame, FrameTag::kShapes);
    shape_kinds_.MoveTo(shapes, ShapesTag::kKind);
    shape_labels_.MoveTo(shapes, ShapesTag::kLabel);
    shape_fields_.MoveTo(shapes, ShapesTag::kFields);
  }
  nodes_.Clear();
  modules_.Clear();
  size_bound_ = shape_count_ = label_count_ = node_count_ = module_count_ = 0;
  finished_.swap(message_);
  message_.clear();
  return finished_;
}

}  // namespace gpuprof::format
