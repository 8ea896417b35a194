#include "viewer-export/input/gprof/survey.h"

#include "viewer-export/input/gprof/wire.h"

namespace gpuprof {

bool FrameHolds(std::string_view message, bool (*is_wanted)(format::Kind)) try {
  bool found = false;
  ForEachField<format::FrameTag>(message, [&](format::FrameTag tag, const WireField& shapes) {
    if (tag != format::FrameTag::kShapes) return;
    ForEachField<format::ShapesTag>(shapes.bytes, [&](auto column, const WireField& field) {
      if (column != format::ShapesTag::kKind) return;
      for (Varints kinds(field.bytes); !kinds.Empty();) {
        found |= is_wanted(static_cast<format::Kind>(kinds.Next()));
      }
    });
  });
  return found;
} catch (const MalformedMessage&) {
  return false;
}

bool HoldsEvents(const TraceFile& file, bool (*is_wanted)(format::Kind)) {
  FrameReader reader(file.bytes);
  for (auto frame = reader.After(0); frame; frame = reader.After(frame->end)) {
    if (FrameHolds(frame->message, is_wanted)) return true;
  }
  return false;
}

}  // namespace gpuprof
