// An event as an input gives it: begins and ends are not paired yet. trace.proto explains the kinds
// and their fields.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>

#include "collector/format/schema.h"
#include "viewer-export/model/ids.h"
#include "viewer-export/model/label.h"
#include "viewer-export/model/time.h"

namespace gpuprof {

struct Event {
  format::Kind kind;
  uint16_t fields;
  Tid tid;
  const Label* label;  // Never null.
  RunTime time;
  std::array<uint64_t, format::kMaxFields> values;

  bool Has(format::AnyField auto field) const { return (fields & format::Bit(field)) != 0; }
  // 0 if it is absent.
  template <typename T = uint64_t>
  T Get(format::AnyField auto field) const {
    return static_cast<T>(Has(field) ? values[static_cast<size_t>(field)] : 0);
  }
  template <typename T = uint64_t>
  std::optional<T> Find(format::AnyField auto field) const {
    return Has(field) ? std::optional(Get<T>(field)) : std::nullopt;
  }
  int64_t Duration(format::Field field) const {
    return std::min<uint64_t>(Get(field), kMaxDuration);
  }
  StackId Stack() const { return Get<StackId>(format::Field::kStack); }
};

}  // namespace gpuprof
