#include "collector/writer/time_slices.h"

#include <algorithm>

#include "collector/flight_recorder/kept_record.h"

namespace gpuprof {
namespace {

// A frame has each entry once, however many records refer to it. `seen` holds some of them.
size_t BytesOfEntry(format::ChannelView channel, uint64_t reference, std::span<uint64_t> seen) {
  if (std::exchange(seen[reference % seen.size()], reference) == reference) return 0;
  const auto entry = format::EntryAt(channel.dictionary, reference);
  return entry ? entry->bytes.size() : 0;
}

// Moves slice_end on from the cursor, until `bytes` are used up or a record is later than `limit`.
// Returns the latest time that it passed.
uint64_t Measure(Reading& reading, uint64_t bytes, uint64_t limit, const format::ClockMap& clock) {
  const format::ChannelView channel = reading.View();
  uint64_t& position = reading.slice_end;
  uint64_t latest = 0, used = 0;
  uint64_t seen[61] = {};
  format::ClockSegment segment;
  for (position = reading.cursor.position; position < reading.head && used <= bytes;) {
    const KeptRecord record = KeptRecord::At(channel, position, 0);
    if (record.header.kind != format::kOwnerRecord) {
      uint64_t time = record.time;
      if (!format::IsGpuOperation(record.header.kind)) {
        if (!segment.Covers(time)) segment = clock.SegmentAt(time);
        time = segment.ToNs(time);
      }
      if (time > limit) break;
      latest = std::max(latest, time);
      used += sizeof(uint64_t) * record.header.Words() +
              BytesOfEntry(channel, record.header.label, seen) +
              BytesOfEntry(channel, record.Get(format::Field::kStack), seen);
    }
    position = std::min(position + record.header.Words(), reading.head);
  }
  return latest;
}

}  // namespace

std::optional<uint64_t> ChooseSlice(std::span<Reading> readings, uint64_t bytes,
                                    const format::ClockMap& clock) {
  uint64_t busy = 0, most_bytes = 0;
  for (Reading& reading : readings) {
    reading.slice_end = reading.head;
    if (reading.cursor.position == reading.head) continue;
    ++busy;
    most_bytes +=
        sizeof(uint64_t) * (reading.View().ring.size() + reading.View().dictionary.size());
  }
  if (most_bytes <= bytes) return std::nullopt;

  // The channel that uses up its share first says where the slice ends.
  std::optional<uint64_t> end;
  for (Reading& reading : readings) {
    const uint64_t latest = Measure(reading, bytes / busy, UINT64_MAX, clock);
    if (reading.slice_end != reading.head) end = std::min(end.value_or(latest), latest);
  }
  if (!end) return std::nullopt;
  for (Reading& reading : readings) Measure(reading, bytes / busy, *end, clock);
  return end;
}

}  // namespace gpuprof
