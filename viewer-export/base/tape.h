#pragma once

#include <array>
#include <memory>
#include <string>
#include <vector>

#include "viewer-export/base/archive.h"
#include "viewer-export/base/parallel.h"
#include "viewer-export/base/prefetch.h"
#include "viewer-export/base/record_deltas.h"
#include "viewer-export/base/spill_buffer.h"

namespace gpuprof {

// Records in the order in which they were added, packed into small blocks of a store that many
// tapes may share. Add them all, call Finish, and then read them in either direction.
// `Deltas` has the interface of RecordDeltas, and starts afresh with each block.
template <typename Record, typename Deltas = RecordDeltas<Record>>
class Tape {
 public:
  // One pass over a tape, which must outlive it.
  class Reader {
   public:
    explicit Reader(const Tape& tape) : tape_(&tape) { Pop(); }

    // Null after the last. Valid until Pop.
    const Record* Front() const { return has_front_ ? &front_ : nullptr; }

    void Pop() {
      has_front_ = HasMore();
      if (has_front_) next_ = deltas_.Unpack(bytes_.data() + next_, front_) - bytes_.data();
    }

    // Has the processor fetch the bytes that will be unpacked next.
    void PrefetchBytes(size_t count) const { Prefetch(bytes_.data() + next_, count); }

    // Pops up to `most` records into `out`, and returns how many. It is 0 only after the last.
    size_t Take(Record* out, size_t most) {
      if (!has_front_) return 0;
      out[0] = front_;
      size_t count = 1;
      const char *next = bytes_.data() + next_, *end = bytes_.data() + size_;
      for (; count < most && next != end; ++count) next = deltas_.Unpack(next, out[count]);
      next_ = next - bytes_.data();
      Pop();
      return count;
    }

   private:
    bool HasMore() {
      if (next_ != size_) return true;
      if (block_ == tape_->blocks_.size()) return false;
      size_ = tape_->Load(block_++, bytes_);
      next_ = 0;
      deltas_ = {};
      return true;
    }

    const Tape* tape_;
    std::string bytes_;
    size_t block_ = 0, next_ = 0, size_ = 0;
    Deltas deltas_;
    Record front_{};
    bool has_front_ = false;
  };

  explicit Tape(std::shared_ptr<SpillBuffer> store = std::make_shared<SpillBuffer>(kOwnMemory))
      : store_(std::move(store)) {}

  void Add(const Record& record) {
    if (open_.empty()) [[unlikely]] {
      open_.emplace_back();
    }
    auto& [deltas, filled, bytes] = open_[0];
    filled = deltas.Pack(record, bytes.data() + filled) - bytes.data();
    if (filled >= kBlockBytes) CloseBlock();
  }
  void Finish() {
    if (!open_.empty()) CloseBlock();
    open_.shrink_to_fit();
  }

  Reader Read() const { return Reader(*this); }

  template <typename Visit>
  void ForEach(Visit visit) const {
    for (Reader reader = Read(); const Record* record = reader.Front(); reader.Pop())
      visit(*record);
  }

  // `visit` may run on another thread.
  template <typename Visit>
  void ForEachBackward(Visit visit) const {
    constexpr size_t kBlocksAtOnce = 8;
    std::string bytes;
    std::array<std::vector<Record>, 4> batches;
    size_t left = blocks_.size();
    const auto unpack = [&](size_t slot) {
      batches[slot].clear();
      const size_t end = std::exchange(left, left - std::min(left, kBlocksAtOnce));
      for (size_t block = left; block < end; ++block) {
        const size_t size = Load(block, bytes);
        Deltas deltas;
        for (const char* next = bytes.data(); next != bytes.data() + size;) {
          next = deltas.Unpack(next, batches[slot].emplace_back());
        }
      }
      return end != 0;
    };
    FillAhead(batches.size(), unpack, [&](size_t slot) {
      for (size_t i = batches[slot].size(); i-- > 0;) visit(batches[slot][i]);
    });
  }

  void MoveTo(const std::shared_ptr<SpillBuffer>& store) {
    std::string bytes;
    for (size_t i = 0; i < blocks_.size(); ++i) {
      const size_t size = Load(i, bytes);
      blocks_[i].place = store->Append(bytes.data(), size);
    }
    store_ = store;
  }

  // A tape that is read into keeps its store.
  void Serialise(Archive& archive) {
    blocks_.resize(archive.Count(blocks_.size()));
    std::string bytes;
    for (size_t i = 0; i < blocks_.size(); ++i) {
      if (!archive.IsReading()) bytes.resize(Load(i, bytes));
      archive(bytes);
      if (archive.IsReading())
        blocks_[i] = {store_->Append(bytes.data(), bytes.size()), bytes.size()};
    }
  }

  static constexpr size_t kOwnMemory = 1 << 20;

 private:
  static constexpr size_t kBlockBytes = 8 << 10;

  struct Block {
    uint64_t place, size;
  };

  struct OpenBlock {
    Deltas deltas;
    size_t filled = 0;
    std::array<char, kBlockBytes + Deltas::kMostBytes> bytes;
  };

  void CloseBlock() {
    blocks_.push_back({store_->Append(open_[0].bytes.data(), open_[0].filled), open_[0].filled});
    open_.clear();
  }

  // Returns the block's size. `bytes` also has room for Unpack to read past that.
  size_t Load(size_t index, std::string& bytes) const {
    const auto [place, size] = blocks_[index];
    bytes.resize(size + Deltas::kMostBytes);
    store_->Read(place, bytes.data(), size);
    return size;
  }

  std::shared_ptr<SpillBuffer> store_;
  std::vector<Block> blocks_;
  std::vector<OpenBlock> open_;  // One at most.
};

}  // namespace gpuprof
