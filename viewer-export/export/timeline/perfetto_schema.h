// The numbers of the fields that we write of Perfetto's messages (perfetto_trace.proto).
#pragma once

#include <cstdint>
#include <protozero/types.hpp>

namespace gpuprof::perfetto {

using Tag = protozero::pbf_tag_type;

enum class Trace : Tag { kPacket = 1 };
enum class Packet : Tag {
  kTimestamp = 8,
  kSequenceId = 10,
  kTrackEvent = 11,
  kInternedData = 12,
  kSequenceFlags = 13,
  kTrackDescriptor = 60
};
enum class Descriptor : Tag {
  kUuid = 1,
  kName = 2,
  kParent = 5,
  kCounter = 8,
  kChildOrdering = 11,
  kSiblingRank = 12
};
enum class CounterDescriptor : Tag { kUnit = 3 };
enum class Event : Tag {
  kCategoryId = 3,
  kAnnotation = 4,
  kType = 9,
  kNameId = 10,
  kTrack = 11,
  kCounterValue = 30,
  kFlow = 47,
  kTerminatingFlow = 48
};
enum class Annotation : Tag { kNameId = 1, kBool = 2, kSigned = 4, kDouble = 5, kTextId = 17 };
enum class Interned : Tag { kCategory = 1, kName = 2, kAnnotationName = 3, kAnnotationText = 29 };
enum class InternedEntry : Tag { kId = 1, kText = 2 };

enum class EventType : uint8_t { kBegin = 1, kEnd = 2, kInstant = 3, kCounter = 4 };
inline constexpr uint32_t kStateCleared = 1, kNeedsState = 2;  // Sequence flags.
inline constexpr int32_t kExplicitOrdering = 3;
inline constexpr int32_t kUnitCount = 2, kUnitBytes = 3;

}  // namespace gpuprof::perfetto
