#include "viewer-export/export/timeline/perfetto_packets.h"

#include <algorithm>
#include <bit>
#include <protozero/pbf_builder.hpp>

#include "viewer-export/export/escape.h"

namespace gpuprof {
namespace {

using perfetto::Interned;
using perfetto::Packet;
using protozero::pbf_builder;
using AnnotationField = perfetto::Annotation;
using EventField = perfetto::Event;

// Protobuf's strings must be UTF-8, and Perfetto's SQL ends one at a null.
std::string ProtoString(std::string_view text) { return ValidUtf8(text, /*without_nulls=*/true); }

}  // namespace

uint64_t PerfettoPackets::AddTrack(const TrackInfo& track) {
  using perfetto::Descriptor;
  message_.clear();
  pbf_builder<Descriptor> descriptor(message_);
  descriptor.add_uint64(Descriptor::kUuid, ++track_count_);
  descriptor.add_string(Descriptor::kName, ProtoString(track.name));
  if (track.parent != 0) descriptor.add_uint64(Descriptor::kParent, track.parent);
  descriptor.add_uint64(Descriptor::kSiblingRank, std::min<uint64_t>(track.rank, INT32_MAX));
  if (track.is_group) descriptor.add_enum(Descriptor::kChildOrdering, perfetto::kExplicitOrdering);
  if (track.counter_unit) {
    pbf_builder<perfetto::CounterDescriptor>(descriptor, Descriptor::kCounter)
        .add_enum(perfetto::CounterDescriptor::kUnit, *track.counter_unit);
  }
  pbf_builder<Packet>(packet_).add_message(Packet::kTrackDescriptor, message_);
  WritePacket();
  return track_count_;
}

void PerfettoPackets::AddEvent(perfetto::EventType type, uint64_t track, uint64_t time,
                               std::string_view fields) {
  message_ = fields;
  pbf_builder<EventField> event(message_);
  event.add_enum(EventField::kType, static_cast<int32_t>(type));
  event.add_uint64(EventField::kTrack, track);

  pbf_builder<Packet> packet(packet_);
  packet.add_uint64(Packet::kTimestamp, time);
  packet.add_message(Packet::kTrackEvent, message_);
  if (type == perfetto::EventType::kBegin || type == perfetto::EventType::kInstant) {
    packet.add_uint32(Packet::kSequenceFlags, perfetto::kNeedsState);
    if (!unsent_texts_.empty()) packet.add_message(Packet::kInternedData, unsent_texts_);
    unsent_texts_.clear();
  }
  WritePacket();
}

void PerfettoPackets::ForgetText() {
  ids_.clear();
  texts_.clear();
  unsent_texts_.clear();
  interned_bytes_ = 0;
  pbf_builder<Packet>(packet_).add_uint32(Packet::kSequenceFlags, perfetto::kStateCleared);
  WritePacket();
}

void PerfettoPackets::WritePacket() {
  pbf_builder<Packet>(packet_).add_uint32(Packet::kSequenceId, 1);
  pbf_builder<perfetto::Trace>(frame_).add_message(perfetto::Trace::kPacket, packet_);
  output_ << frame_;
  packet_.clear();
  frame_.clear();
}

uint64_t PerfettoPackets::Intern(Interned table, std::string_view text) {
  auto& ids = ids_[table];
  if (const auto found = ids.find(text); found != ids.end()) return found->second;
  const uint64_t id = ids.size() + 1;
  ids.emplace(texts_.emplace_back(text), id);
  constexpr size_t kBytesPerEntry = 100;
  interned_bytes_ += kBytesPerEntry + text.size();

  pbf_builder<Interned> data(unsent_texts_);
  pbf_builder<perfetto::InternedEntry> entry(data, table);
  entry.add_uint64(perfetto::InternedEntry::kId, id);
  entry.add_string(perfetto::InternedEntry::kText, ProtoString(text));
  return id;
}

void PerfettoPackets::AddAnnotation(std::string_view key, std::string& out, const auto& add_value) {
  message_.clear();
  pbf_builder<AnnotationField> annotation(message_);
  annotation.add_uint64(AnnotationField::kNameId, Intern(Interned::kAnnotationName, key));
  add_value(annotation);
  pbf_builder<EventField>(out).add_message(EventField::kAnnotation, message_);
}

void PerfettoPackets::Heading(std::string_view category, std::string_view name,
                              std::optional<uint32_t> /*color*/, std::string& out) {
  pbf_builder<EventField> event(out);
  event.add_uint64(EventField::kCategoryId, Intern(Interned::kCategory, category));
  event.add_uint64(EventField::kNameId, Intern(Interned::kName, name));
}

void PerfettoPackets::Text(std::string_view key, std::string_view text, std::string& out) {
  AddAnnotation(key, out, [&](auto& annotation) {
    annotation.add_uint64(AnnotationField::kTextId, Intern(Interned::kAnnotationText, text));
  });
}

// As text it is interned, and takes one line of the viewer rather than one for each number.
void PerfettoPackets::List(std::string_view key, std::string_view json, std::string& out) {
  Text(key, json, out);
}

void PerfettoPackets::Number(std::string_view key, format::PayloadType type, uint64_t bits,
                             std::string& out) {
  // Perfetto's SQL would show it as negative.
  if (type != format::PayloadType::kDouble && type != format::PayloadType::kSigned &&
      bits > INT64_MAX) {
    return Text(key, std::to_string(bits), out);
  }
  AddAnnotation(key, out, [&](auto& annotation) {
    if (type == format::PayloadType::kDouble) {
      annotation.add_double(AnnotationField::kDouble, std::bit_cast<double>(bits));
    } else {
      annotation.add_int64(AnnotationField::kSigned, static_cast<int64_t>(bits));
    }
  });
}

void PerfettoPackets::Flag(std::string_view key, std::string& out) {
  AddAnnotation(key, out,
                [](auto& annotation) { annotation.add_bool(AnnotationField::kBool, true); });
}

}  // namespace gpuprof
