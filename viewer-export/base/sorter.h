// An external merge sort. Records gather in memory. Each time that is full they are sorted and
// spilled to a scratch file as a batch, and a Reader then merges the batches through a heap.
#pragma once

#include <algorithm>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <type_traits>
#include <vector>

#include "viewer-export/base/invariant.h"
#include "viewer-export/base/merge_sort.h"
#include "viewer-export/base/record_deltas.h"
#include "viewer-export/base/scratch_file.h"

namespace gpuprof {

// Sorts any number of records, stably, in bounded memory. Add them all, call Sort, and then read
// them: once with Front and Pop, or any number of times with Read or ForEach.
template <typename Record, typename Less = std::less<Record>>
class Sorter {
  static_assert(std::is_trivially_copyable_v<Record>);
  using Deltas = RecordDeltas<Record>;

 public:
  // One pass over the sorted records, which must outlive it.
  class Reader {
   public:
    // It avoids <ranges>, whose concepts would be checked again for each kind of record.
    explicit Reader(const Sorter& sorter)
        : in_memory_(sorter.records_.data(), sorter.records_.size()), file_(sorter.file_.get()) {
      Invariant(sorter.is_sorted_, "records are sorted before they are read");
      if (sorter.batches_.empty()) return;
      constexpr size_t kLongestRead = 16 << 10;  // Longer ones are no faster.
      buffer_bytes_ = std::min(sorter.memory_bytes_ / sorter.batches_.size(), kLongestRead) +
                      2 * Deltas::kMostBytes;
      batches_.reserve(sorter.batches_.size());
      for (const auto& [offset, end] : sorter.batches_) {
        Batch& batch = batches_.emplace_back(Batch{offset, end});
        if (Advance(batch)) heap_.push_back(&batch);
      }
      for (size_t at = heap_.size() / 2; at > 0; --at) SiftDown(at - 1);
    }
    Reader(Reader&&) = default;
    Reader& operator=(Reader&&) = default;

    // Null after the last. Valid until Pop.
    const Record* Front() const {
      if (!heap_.empty()) return &heap_.front()->front;
      return in_memory_.empty() ? nullptr : in_memory_.data();
    }

    void Pop() {
      if (heap_.empty()) {
        Invariant(!in_memory_.empty(), "no record is taken after the last");
        in_memory_ = in_memory_.subspan(1);
        return;
      }
      if (!Advance(*heap_.front())) {
        heap_.front() = heap_.back();
        heap_.pop_back();
      }
      SiftDown(0);
    }

   private:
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

    // Takes the batch's next record as its front, if it has one.
    bool Advance(Batch& batch) {
      if (batch.filled - batch.next < Deltas::kMostBytes && batch.offset != batch.end)
        Refill(batch);
      if (batch.next == batch.filled) return false;
      const char* start = batch.buffer.data();
      batch.next = batch.deltas.Unpack(start + batch.next, batch.front) - start;
      return true;
    }

    void Refill(Batch& batch) {
      batch.offset -= batch.filled - batch.next;  // Part of a record may be left.
      batch.filled = std::min<uint64_t>(batch.end - batch.offset, buffer_bytes_);
      batch.buffer.resize(batch.filled + Deltas::kMostBytes);
      file_->Read(batch.offset, batch.buffer.data(), batch.filled);
      batch.offset += batch.filled;
      batch.next = 0;
    }

    // Usually the same batch stays in front, and this stops at once. The standard heap has no such
    // step: std::pop_heap and std::push_heap would each walk its height.
    void SiftDown(size_t at) {
      for (size_t child = 2 * at + 1; child < heap_.size(); at = child, child = 2 * at + 1) {
        if (child + 1 < heap_.size() && Later(heap_[child], heap_[child + 1])) ++child;
        if (!Later(heap_[at], heap_[child])) return;
        std::swap(heap_[at], heap_[child]);
      }
    }

    std::span<const Record> in_memory_;  // What is left of them, if nothing was spilled.
    const ScratchFile* file_;
    size_t buffer_bytes_ = 0;  // For each batch.
    std::vector<Batch> batches_;
    std::vector<Batch*> heap_;
  };

  Sorter() = default;
  explicit Sorter(size_t memory_bytes) : memory_bytes_(memory_bytes) {}

  void Add(const Record& record) {
    if (records_.size() == room_) MakeRoom();
    records_.push_back(record);
  }

  void Sort() {
    Invariant(!is_sorted_, "records are sorted once");
    if (batches_.empty()) {
      SortRecords();
    } else {
      Spill();
      records_ = std::vector<Record>();
    }
    is_sorted_ = true;
    room_ = records_.size();  // So that a further Add meets the check in MakeRoom.
  }

  Reader Read() const { return Reader(*this); }

  template <typename Visit>
  void ForEach(Visit visit) const {
    for (Reader reader = Read(); const Record* record = reader.Front(); reader.Pop())
      visit(*record);
  }

  // These two share a Reader.
  const Record* Front() { return OwnReader().Front(); }
  void Pop() { OwnReader().Pop(); }

  // Visits all that was added, in order, and is then ready for more.
  template <typename Visit>
  void Drain(Visit visit) {
    Sort();
    ForEach(visit);
    Clear();
  }

  void Clear() { *this = Sorter(memory_bytes_); }

 private:
  Reader& OwnReader() { return reader_ ? *reader_ : reader_.emplace(*this); }

  void MakeRoom() {
    Invariant(!is_sorted_, "no record is added after the sort");
    const size_t most = memory_bytes_ / sizeof(Record);
    if (records_.size() == most) return Spill();
    // Long strides copy less, and pages that stay untouched cost nothing.
    room_ = std::min(most, 8 * records_.size() + 16);
    records_.reserve(room_);
  }

  void SortRecords() {
    std::vector<Record> buffer;
    MergeSort<Less>(records_.data(), records_.data() + records_.size(), buffer);
  }

  void Spill() {
    constexpr size_t kBytesPerWrite = 128 << 10;
    SortRecords();
    if (!file_) file_ = std::make_unique<ScratchFile>();
    const uint64_t offset = file_->Size();
    const auto bytes = std::make_unique_for_overwrite<char[]>(kBytesPerWrite + Deltas::kMostBytes);
    char* cursor = bytes.get();
    Deltas deltas;
    for (const Record& record : records_) {
      cursor = deltas.Pack(record, cursor);
      if (cursor < bytes.get() + kBytesPerWrite && &record != &records_.back()) continue;
      file_->Append(bytes.get(), cursor - bytes.get());
      cursor = bytes.get();
    }
    batches_.emplace_back(offset, file_->Size());
    records_.clear();
  }

  size_t memory_bytes_ = 1792 << 10;  // A summary fills some twenty Sorters on each thread.
  std::vector<Record> records_;
  size_t room_ = 0;  // For so many in `records_`.
  bool is_sorted_ = false;
  std::unique_ptr<ScratchFile> file_;                   // Its Readers survive a move of this.
  std::vector<std::pair<uint64_t, uint64_t>> batches_;  // Where each begins and ends in the file.
  std::optional<Reader> reader_;
};

}  // namespace gpuprof
