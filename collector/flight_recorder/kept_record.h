// One record, read out of its ring, for the parts of the flight recorder that keep some.
#pragma once

#include <array>
#include <bit>
#include <span>

#include "collector/format/frame_builder.h"

namespace gpuprof {

struct KeptRecord {
  using Dictionary = std::span<const uint64_t>;

  // Reads the record at `position`, which a FrameBuilder has accepted. Its time stays in ticks.
  static KeptRecord At(format::ChannelView channel, uint64_t position, uint32_t tid) {
    const auto next = [&] { return channel.ring[position++ & (channel.ring.size() - 1)]; };
    KeptRecord record;
    record.header = std::bit_cast<format::RecordHeader>(next());
    record.time = next();
    record.tid = tid;
    record.labels = record.stacks = channel.dictionary;
    record.ForEachValue([&](uint64_t& value) { value = next(); });
    return record;
  }

  bool Has(format::AnyField auto field) const { return (header.fields & Bit(field)) != 0; }
  uint64_t Get(format::AnyField auto field) const {
    return Has(field) ? values[static_cast<size_t>(field)] : 0;
  }
  void Set(format::Field field, uint64_t value) {
    header.fields |= Bit(field);
    values[static_cast<size_t>(field)] = value;
  }
  void Remove(format::Field field) { header.fields &= ~Bit(field); }

  // In the order that they have in a ring.
  void ForEachValue(auto visit) {
    for (unsigned rest = header.fields; rest != 0; rest &= rest - 1) {
      visit(values[std::countr_zero(rest)]);
    }
  }

  format::RecordHeader header{};
  uint32_t tid = 0;
  uint64_t time = 0;
  std::array<uint64_t, format::kMaxFields> values{};
  // The dictionaries that its label and its stack refer to. An empty one means the EntryTable of
  // whoever keeps the record.
  Dictionary labels, stacks;
};

}  // namespace gpuprof
