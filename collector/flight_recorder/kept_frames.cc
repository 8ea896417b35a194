#include "collector/flight_recorder/kept_frames.h"

#include "collector/base/process_tables.h"

namespace gpuprof {
namespace {

constexpr size_t kRingWords = 1 << 17;
constexpr size_t kLongestRecord = 2 + 2 + format::kMaxFields;  // In words, with a change of owner.

}  // namespace

KeptFrames::KeptFrames(const format::FrameFacts& facts, uint32_t sequence, Output output)
    : facts_(facts), sequence_(sequence), output_(std::move(output)), builder_(TheProcessTables()) {
  facts_.kept_from = facts.alive_at;
}

void KeptFrames::Add(KeptRecord record) {
  if (record.labels.data() != dictionary_.data() || ring_.size() + kLongestRecord > kRingWords) {
    EmptyRing();
    dictionary_ = record.labels;
  }
  if (ring_.empty() || record.tid != owner_) {
    ring_.push_back(std::bit_cast<uint64_t>(format::RecordHeader{.kind = format::kOwnerRecord}));
    ring_.push_back(owner_ = record.tid);
  }
  ring_.push_back(std::bit_cast<uint64_t>(record.header));
  ring_.push_back(record.time);
  record.ForEachValue([&](uint64_t value) { ring_.push_back(value); });
}

void KeptFrames::Finish() {
  EmptyRing();
  WriteFrame(/*is_last=*/true);
}

void KeptFrames::EmptyRing() {
  const uint64_t head = ring_.size();
  ring_.resize(std::bit_ceil(head));
  const format::ClockMap nanoseconds{};
  for (format::Cursor cursor{}; cursor.position != head;) {
    if (builder_.Full()) WriteFrame(/*is_last=*/false);
    // The builder has accepted each of these records before, so it cannot refuse one now.
    if (!builder_.Add({ring_, dictionary_}, cursor, head, nanoseconds)) break;
  }
  ring_.clear();
}

void KeptFrames::WriteFrame(bool is_last) {
  facts_.more_is_kept = !is_last;
  output_(framer_.Wrap(builder_.Finish(facts_), sequence_));
  ++facts_.kept_part;
  facts_.functions = {};
}

}  // namespace gpuprof
