#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <type_traits>
#include <vector>

#include "viewer-export/read/scratch_file.h"

namespace gpuprof {

// Sorts any number of records in bounded memory, spilling sorted batches to a temporary file.
// Add them all, call Sort, then take them with Front and Pop.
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
      if (!records_.empty()) batches_.push_back({.buffer = std::move(records_)});
    } else {
      Spill();
      records_ = std::vector<Record>();
      for (Batch& batch : batches_) Refill(batch);
    }
    for (Batch& batch : batches_) heap_.push_back(&batch);
    std::ranges::make_heap(heap_, Later);
  }

  // Null after the last. Valid until Pop.
  const Record* Front() const { return heap_.empty() ? nullptr : &heap_.front()->Front(); }

  void Pop() {
    Batch& batch = *heap_.front();
    if (++batch.next == batch.buffer.size() && !Refill(batch)) {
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
  struct Batch {
    uint64_t offset = 0;  // Of what is still in the file.
    uint64_t left = 0;
    std::vector<Record> buffer;
    size_t next = 0;

    const Record& Front() const { return buffer[next]; }
  };

  static bool Later(const Batch* a, const Batch* b) { return Less()(b->Front(), a->Front()); }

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
    SortRecords();
    batches_.push_back({.offset = file_.Size(), .left = records_.size()});
    file_.Append(records_.data(), records_.size() * sizeof(Record));
    records_.clear();
  }

  bool Refill(Batch& batch) {
    const size_t count = std::min<uint64_t>(batch.left, capacity_ / batches_.size() + 1);
    if (count == 0) return false;
    batch.buffer.resize(count);
    file_.Read(batch.offset, batch.buffer.data(), count * sizeof(Record));
    batch.offset += count * sizeof(Record);
    batch.left -= count;
    batch.next = 0;
    return true;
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
  ScratchFile file_;
  std::vector<Batch> batches_;
  std::vector<Batch*> heap_;
};

}  // namespace gpuprof
