#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <memory>
#include <type_traits>
#include <vector>

#include "viewer-export/base/record_deltas.h"
#include "viewer-export/base/scratch_file.h"

namespace gpuprof {

// Sorts any number of records, stably, in bounded memory, spilling sorted batches to a temporary
// file. Add them all, call Sort, then take them with Front and Pop.
template <typename Record, typename Less = std::less<Record>>
class Sorter {
  static_assert(std::is_trivially_copyable_v<Record>);

 public:
  explicit Sorter(size_t memory_bytes = 2 << 20) : capacity_(memory_bytes / sizeof(Record)) {}

  void Add(const Record& record) {
    if (records_.size() == capacity_) Spill();
    // Long strides copy less, and pages that stay untouched cost nothing.
    if (records_.size() == records_.capacity()) {
      records_.reserve(std::min(capacity_, 8 * records_.size() + 16));
    }
    records_.push_back(record);
  }

  void Sort() {
    if (batches_.empty()) {
      SortRecords();
      sorted_ = std::move(records_);
      return;
    }
    Spill();
    records_ = std::vector<Record>();
    for (Batch& batch : batches_) {
      if (Advance(batch)) heap_.push_back(&batch);
    }
    std::ranges::make_heap(heap_, Later);
  }

  // Null after the last. Valid until Pop.
  const Record* Front() const {
    if (!heap_.empty()) return &heap_.front()->front;
    return taken_ < sorted_.size() ? &sorted_[taken_] : nullptr;
  }

  void Pop() {
    if (heap_.empty()) {
      ++taken_;
      return;
    }
    if (!Advance(*heap_.front())) {
      heap_.front() = heap_.back();
      heap_.pop_back();
    }
    SiftDown();
  }

  // Visits all that was added, in order, and is then ready for more.
  template <typename Visit>
  void Drain(Visit visit) {
    for (Sort(); const Record* record = Front(); Pop()) visit(*record);
    *this = Sorter(capacity_ * sizeof(Record));
  }

 private:
  using Deltas = RecordDeltas<Record>;

  struct Batch {
    uint64_t offset = 0, end = 0;  // Of what is still in the file.
    std::vector<char> buffer;      // Has room for Unpack to read past `filled`.
    size_t next = 0, filled = 0;
    Deltas deltas;
    Record front{};
  };

  static bool Later(const Batch* a, const Batch* b) {
    return a < b ? Less()(b->front, a->front) : !Less()(a->front, b->front);
  }

  void SortRecords() {
    std::vector<Record> buffer;
    MergeSort(records_.data(), records_.data() + records_.size(), buffer);
  }

  // Stable. Events are nearly in order, so it merges only where the halves overlap, and most
  // records move once or never.
  static void MergeSort(Record* first, Record* last, std::vector<Record>& buffer) {
    constexpr ptrdiff_t kFewRecords = 16;
    const Less less;
    if (last - first <= kFewRecords) {
      for (Record* next = first; next != last; ++next) {
        if (next == first || !less(*next, next[-1])) continue;
        const Record record = *next;
        Record* place = next;
        for (; place != first && less(record, place[-1]); --place) *place = place[-1];
        *place = record;
      }
      return;
    }
    Record* middle = first + (last - first) / 2;
    MergeSort(first, middle, buffer);
    MergeSort(middle, last, buffer);
    if (!less(*middle, middle[-1])) return;
    Record* out = std::upper_bound(first, middle, *middle, less);
    buffer.assign(out, middle);
    for (const Record& left : buffer) {
      while (middle != last && less(*middle, left)) *out++ = *middle++;
      *out++ = left;
    }
  }

  void Spill() {
    constexpr size_t kBytesPerWrite = 128 << 10;
    SortRecords();
    const uint64_t offset = file_.Size();
    const auto bytes = std::make_unique_for_overwrite<char[]>(kBytesPerWrite + Deltas::kMostBytes);
    char* cursor = bytes.get();
    Deltas deltas;
    for (const Record& record : records_) {
      cursor = deltas.Pack(record, cursor);
      if (cursor < bytes.get() + kBytesPerWrite && &record != &records_.back()) continue;
      file_.Append(bytes.get(), cursor - bytes.get());
      cursor = bytes.get();
    }
    batches_.push_back({.offset = offset, .end = file_.Size()});
    records_.clear();
  }

  // Takes the batch's next record as its front, if it has one.
  bool Advance(Batch& batch) {
    if (batch.filled - batch.next < Deltas::kMostBytes && batch.offset != batch.end) Refill(batch);
    if (batch.next == batch.filled) return false;
    const char* start = batch.buffer.data();
    batch.next = batch.deltas.Unpack(start + batch.next, batch.front) - start;
    return true;
  }

  void Refill(Batch& batch) {
    batch.offset -= batch.filled - batch.next;  // Part of a record may be left.
    const size_t share = capacity_ * sizeof(Record) / batches_.size() + 2 * Deltas::kMostBytes;
    batch.filled = std::min<uint64_t>(batch.end - batch.offset, share);
    batch.buffer.resize(batch.filled + Deltas::kMostBytes);
    file_.Read(batch.offset, batch.buffer.data(), batch.filled);
    batch.offset += batch.filled;
    batch.next = 0;
  }

  // Usually the same batch stays in front, and this stops at once.
  void SiftDown() {
    for (size_t at = 0, child = 1; child < heap_.size(); at = child, child = 2 * at + 1) {
      if (child + 1 < heap_.size() && Later(heap_[child], heap_[child + 1])) ++child;
      if (!Later(heap_[at], heap_[child])) return;
      std::swap(heap_[at], heap_[child]);
    }
  }

  size_t capacity_;
  std::vector<Record> records_;
  std::vector<Record> sorted_;  // All of them, if nothing was spilled.
  size_t taken_ = 0;
  ScratchFile file_;
  std::vector<Batch> batches_;
  std::vector<Batch*> heap_;
};

}  // namespace gpuprof
