// An external merge sort. Records gather in chunks, each of which is sorted when it is full. Once
// chunks are scarce, a Sorter merges its own into a batch in a scratch file. A Reader merges those
// batches and the remaining chunks. If a core is spare, it does the sorting, writing and reading.
#pragma once

#include <algorithm>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <type_traits>
#include <vector>

#include "viewer-export/base/batch_merge.h"
#include "viewer-export/base/invariant.h"
#include "viewer-export/base/merge_sort.h"
#include "viewer-export/base/parallel.h"
#include "viewer-export/base/prefetch.h"

namespace gpuprof {

struct AsAdded {
  bool operator()(const auto& /*a*/, const auto& /*b*/) const { return false; }
};

// Sorts any number of records, stably, in bounded memory. Add them all, call Sort, and then read
// them: once with Front and Pop, or any number of times with Read or ForEach.
template <typename Record, typename Less = std::less<Record>>
class Sorter {
  static_assert(std::is_trivially_copyable_v<Record>);
  struct Store;
  class Source;

 public:
  // One pass over the sorted records.
  class Reader {
   public:
    explicit Reader(const Sorter& sorter) {
      Invariant(sorter.is_sorted_, "records are sorted before they are read");
      if (!sorter.store_) return;
      source_ = std::make_unique<Source>(sorter.store_);
      NextRun();
    }

    // Null after the last. Valid until Pop.
    const Record* Front() const { return next_; }

    [[gnu::always_inline]] void Pop() {
      Invariant(next_ != nullptr, "no record is taken after the last");
      PrefetchAfter(next_);
      if (++next_ == end_) NextRun();
    }

   private:
    [[gnu::noinline]] void NextRun() {
      const std::span<const Record> run = source_->NextRun();
      next_ = run.data();
      end_ = next_ + run.size();
    }

    const Record *next_ = nullptr, *end_ = nullptr;
    std::unique_ptr<Source> source_;
  };

  Sorter() = default;
  // It keeps no more than this in memory, however much there is to spare.
  explicit Sorter(size_t memory_bytes) : memory_bytes_(memory_bytes) {}
  Sorter(Sorter&& other) noexcept { *this = std::move(other); }
  Sorter& operator=(Sorter&& other) noexcept {
    next_ = std::exchange(other.next_, nullptr);
    end_ = std::exchange(other.end_, nullptr);
    memory_bytes_ = other.memory_bytes_;
    is_sorted_ = other.is_sorted_;
    store_ = std::move(other.store_);
    reader_ = std::exchange(other.reader_, std::nullopt);
    return *this;
  }
  ~Sorter() = default;

  [[gnu::always_inline]] void Add(const Record& record) { new (Room()) Record(record); }
  // The place of the next record, for `new`. To copy one just after it was written stalls the
  // processor, so the most frequent are made where they stay.
  [[gnu::always_inline]] void* Room() {
    if (next_ == end_) [[unlikely]] {
      OpenChunk();
    }
    PrefetchAfter(next_);
    return next_++;
  }

  void Sort() {
    Invariant(!is_sorted_, "records are sorted once");
    is_sorted_ = true;
    if (!store_) return;
    CloseChunk();
    SortChunks(*store_);
    store_->spilling.Wait();
  }

  Reader Read() const { return Reader(*this); }

  template <typename Visit>
  void ForEach(Visit visit) const {
    for (Reader reader = Read(); const Record* record = reader.Front(); reader.Pop())
      visit(*record);
  }

  // These two share a Reader.
  [[gnu::always_inline]] const Record* Front() { return OwnReader().Front(); }
  [[gnu::always_inline]] void Pop() { OwnReader().Pop(); }

  // Visits all that was added, in order, and is then ready for more.
  template <typename Visit>
  void Drain(Visit visit) {
    Sort();
    ForEach(visit);
    Clear();
  }

  void Clear() { *this = Sorter(memory_bytes_); }

 private:
  using Merge = BatchMerge<Record, Less>;

  struct Store : Batches {
    SideTask spilling;  // It has the file and its batches to itself.
  };

  // The runs of one pass. While one buffer of them is being visited, a spare core fills the other.
  class Source {
   public:
    explicit Source(std::shared_ptr<const Store> store)
        : store_(std::move(store)),
          merge_(*store_),
          reads_ahead_(!store_->spilled.empty() && SideTask::HasSpareCore()) {
      if (reads_ahead_) reading_.Start([this] { ReadAhead(); });
    }

    std::span<const Record> NextRun() {
      if (!reads_ahead_) return merge_.NextRun();
      reading_.Wait();
      std::swap(present_, ahead_);
      if (present_.empty()) return {};
      reading_.Start([this] { ReadAhead(); });
      return present_;
    }

   private:
    void ReadAhead() {
      constexpr size_t kWorthAThread = (1 << 20) / sizeof(Record);
      ahead_.clear();
      for (std::span<const Record> run;
           ahead_.size() < kWorthAThread && !(run = merge_.NextRun()).empty();) {
        ahead_.insert(ahead_.end(), run.begin(), run.end());
      }
    }

    std::shared_ptr<const Store> store_;
    Merge merge_;
    bool reads_ahead_;
    std::vector<Record> present_, ahead_;
    SideTask reading_;
  };

  // The processor foresees too few of the many places that are being gone through at one time.
  [[gnu::always_inline]] static void PrefetchAfter(const Record* record) {
    Prefetch(record, sizeof(Record), /*ahead=*/512);
  }

  [[gnu::always_inline]] Reader& OwnReader() { return reader_ ? *reader_ : StartReading(); }
  [[gnu::noinline]] Reader& StartReading() { return reader_.emplace(*this); }

  [[gnu::noinline]] void OpenChunk() {
    // Smaller batches would be too many to merge well.
    constexpr size_t kFewestInBatch = 7;
    Invariant(!is_sorted_, "no record is added after the sort");
    store_ ? CloseChunk() : void(store_ = std::make_shared<Store>());
    const size_t held = store_->chunks.size();
    if (held * Chunk::kBytes >= memory_bytes_ || (held >= kFewestInBatch && Chunk::AreScarce())) {
      auto full = std::make_shared<Batches>();
      full->chunks = std::exchange(store_->chunks, {});
      store_->spilling.Start([full, store = store_.get()] { Spill(*full, *store); });
    }
    next_ = store_->chunks.emplace_back().template Records<Record>();
    const size_t room = std::min(Chunk::kBytes, memory_bytes_) / sizeof(Record);
    end_ = next_ + room;
  }

  void CloseChunk() {
    Chunk& chunk = store_->chunks.back();
    chunk.count = next_ - chunk.Records<Record>();
    next_ = end_ = nullptr;
    // Otherwise it is best sorted now, while it is in the cache.
    if (!SideTask::HasSpareCore()) SortChunk(chunk);
  }

  static void SortChunk(Chunk& chunk) {
    if constexpr (!std::is_same_v<Less, AsAdded>) {
      if (std::exchange(chunk.is_sorted, true)) return;
      std::vector<Record> buffer;
      MergeSort<Less>(chunk.Records<Record>(), chunk.Records<Record>() + chunk.count, buffer);
    }
  }

  static void SortChunks(Batches& batches) {
    if constexpr (!std::is_same_v<Less, AsAdded>)
      ShareWithSpareCores(batches.chunks.size(), [&](size_t i) { SortChunk(batches.chunks[i]); });
  }

  static void Spill(Batches& full, Batches& store) {
    using Deltas = RecordDeltas<Record>;
    constexpr size_t kBytesPerWrite = 128 << 10;
    const uint64_t offset = store.file.Size();
    const auto bytes = std::make_unique_for_overwrite<char[]>(kBytesPerWrite + Deltas::kMostBytes);
    char* cursor = bytes.get();
    const auto write = [&] {
      store.file.Append(bytes.get(), std::exchange(cursor, bytes.get()) - bytes.get());
    };
    SortChunks(full);
    Deltas deltas;
    Merge merge(full);
    for (std::span<const Record> run; !(run = merge.NextRun()).empty();) {
      for (const Record& record : run) {
        cursor = deltas.Pack(record, cursor);
        if (cursor >= bytes.get() + kBytesPerWrite) write();
      }
    }
    write();
    store.spilled.emplace_back(offset, store.file.Size());
    full.chunks.clear();
  }

  Record *next_ = nullptr, *end_ = nullptr;  // The room in the latest chunk.
  size_t memory_bytes_ = SIZE_MAX;
  bool is_sorted_ = false;
  std::shared_ptr<Store> store_;  // Null while there is no record. Readers share it.
  std::optional<Reader> reader_;
};

// For records that come in the right order.
template <typename Record>
using Sequence = Sorter<Record, AsAdded>;

}  // namespace gpuprof
