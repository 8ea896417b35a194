// Merges the sorted batches of a Sorter.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "viewer-export/base/chunk.h"
#include "viewer-export/base/record_deltas.h"
#include "viewer-export/base/scratch_file.h"

namespace gpuprof {

// In the order in which they were made: first those in the file, and then a batch in each chunk.
struct Batches {
  ScratchFile file;
  std::vector<std::pair<uint64_t, uint64_t>> spilled;  // Where each begins and ends in the file.
  std::vector<Chunk> chunks;                           // None is empty.
};

// Events are nearly in order, so it hands out *runs*: all that one batch has before the first
// record of any other. Of equal records, those of earlier batches come first.
template <typename Record, typename Less>
class BatchMerge {
  using Deltas = RecordDeltas<Record>;

 public:
  explicit BatchMerge(const Batches& batches) : file_(batches.file) {
    // Longer reads are no faster, and all of them together stay within a bound.
    constexpr size_t kLongestRead = 16 << 10, kBufferBytes = 1 << 20;
    read_bytes_ = std::min(kBufferBytes / (batches.spilled.size() + 1), kLongestRead) +
                  2 * Deltas::kMostBytes;
    cursors_.reserve(batches.spilled.size() + batches.chunks.size());
    for (const auto& [offset, end] : batches.spilled) {
      cursors_.push_back({.spilled = std::make_unique<Spilled>(offset, end)});
      Refill(cursors_.back());
    }
    for (const Chunk& chunk : batches.chunks) {
      cursors_.push_back({chunk.Records<Record>(), chunk.Records<Record>() + chunk.count});
    }
    for (Cursor& cursor : cursors_) heap_.push_back(&cursor);
    for (size_t at = heap_.size() / 2; at > 0; --at) SiftDown(at - 1);
  }

  // Empty after the last. Valid until the next call.
  [[gnu::flatten]] std::span<const Record> NextRun() {
    if (heap_.empty()) return {};
    if (heap_[0]->next == heap_[0]->end && !Refill(*heap_[0])) {
      heap_[0] = heap_.back();
      heap_.pop_back();
      if (heap_.empty()) return {};
    }
    SiftDown(0);
    Cursor& first = *heap_[0];
    const Record* end = first.end;
    if (heap_.size() > 1) {
      const Cursor* rival = heap_[heap_.size() > 2 && Later(heap_[1], heap_[2]) ? 2 : 1];
      const auto follows_rival = [&](const Record& record) {
        return &first < rival ? Less()(*rival->next, record) : !Less()(record, *rival->next);
      };
      if (follows_rival(end[-1])) {
        for (end = first.next + 1; !follows_rival(*end);) ++end;
      }
    }
    return {std::exchange(first.next, end), end};
  }

 private:
  struct Spilled {
    Spilled(uint64_t its_offset, uint64_t its_end) : offset(its_offset), end(its_end) {}

    uint64_t offset, end;  // Of what is not unpacked yet.
    Deltas deltas;
    std::vector<char> bytes;  // Has room for Unpack to read past `filled`.
    size_t next = 0, filled = 0;
    std::vector<Record> records;
  };
  struct Cursor {
    const Record *next = nullptr, *end = nullptr;
    std::unique_ptr<Spilled> spilled;  // Null for a chunk.
  };

  static bool Later(const Cursor* a, const Cursor* b) {
    return a < b ? Less()(*b->next, *a->next) : !Less()(*a->next, *b->next);
  }

  // Returns false if the batch has no more records.
  [[gnu::noinline]] bool Refill(Cursor& cursor) {
    if (!cursor.spilled || cursor.spilled->offset == cursor.spilled->end) return false;
    Spilled& batch = *cursor.spilled;
    batch.records.resize(read_bytes_ / sizeof(Record), Record{});
    Record* out = batch.records.data();
    for (; out != batch.records.data() + batch.records.size() && batch.offset != batch.end; ++out) {
      const size_t left = batch.filled - batch.next;
      if (left < Deltas::kMostBytes && left != batch.end - batch.offset) {
        batch.filled = std::min<uint64_t>(batch.end - batch.offset, read_bytes_);
        batch.bytes.resize(batch.filled + Deltas::kMostBytes);
        file_.Read(batch.offset, batch.bytes.data(), batch.filled);
        batch.next = 0;
      }
      const char* start = batch.bytes.data() + batch.next;
      const size_t size = batch.deltas.Unpack(start, *out) - start;
      batch.next += size;
      batch.offset += size;
    }
    cursor.next = batch.records.data();
    cursor.end = out;
    return true;
  }

  // The standard heap has no such step: std::pop_heap and std::push_heap would each walk its
  // height.
  void SiftDown(size_t at) {
    for (size_t child = 2 * at + 1; child < heap_.size(); at = child, child = 2 * at + 1) {
      if (child + 1 < heap_.size() && Later(heap_[child], heap_[child + 1])) ++child;
      if (!Later(heap_[at], heap_[child])) return;
      std::swap(heap_[at], heap_[child]);
    }
  }

  const ScratchFile& file_;
  size_t read_bytes_ = 0;
  std::vector<Cursor> cursors_;
  std::vector<Cursor*> heap_;
};

}  // namespace gpuprof
