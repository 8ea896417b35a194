#pragma once

#include <cstdint>
#include <unordered_map>
#include <vector>

namespace gpuprof {

// Tells the work added since a range was opened. Ranges close in any order, and very many may be
// open, so neither adding nor closing may visit them all. `Work` starts empty, and has an `Add`.
//
// Each opening starts an entry, which takes the work until the next. A range's work is the sum of
// the chain from its entry to the last. As in union-find, a walk along the chain compresses its
// path.
template <typename Work>
class OpenRanges {
 public:
  void Add(const auto& work) { entries_.back().work.Add(work); }

  void Open(uint64_t range) {
    if (entries_.size() > 2 * indexes_.size() + 64) DropClosed();
    if (closed_) {
      closed_.key() = range;
      indexes_.insert(std::move(closed_));
    }
    indexes_[range] = entries_.back().next = entries_.size();
    entries_.emplace_back();
  }

  Work Close(uint64_t range) {
    closed_ = indexes_.extract(range);
    const size_t index = closed_.mapped();
    Work work = entries_.back().work;
    if (index + 1 != entries_.size()) work.Add(ExtendToLast(index).work);
    return work;
  }

 private:
  // The work from a range's opening until that of the entry `next`, or until now for the last.
  struct Entry {
    Work work;
    size_t next = 0;
  };

  // Also extends the entries on the way, which shortens later walks.
  const Entry& ExtendToLast(size_t index) {
    const size_t last = entries_.size() - 1;
    for (size_t at = index; entries_[at].next != last; at = entries_[at].next) path_.push_back(at);
    for (; !path_.empty(); path_.pop_back()) {
      Entry& entry = entries_[path_.back()];
      entry.work.Add(entries_[entry.next].work);
      entry.next = last;
    }
    return entries_[index];
  }

  void DropClosed() {
    std::vector<Entry> kept;
    for (auto& [range, index] : indexes_) {
      const bool is_last = index + 1 == entries_.size();
      kept.push_back({is_last ? Work() : ExtendToLast(index).work, indexes_.size()});
      index = kept.size() - 1;
    }
    kept.push_back(entries_.back());
    entries_ = std::move(kept);
  }

  std::vector<Entry> entries_{1};
  std::unordered_map<uint64_t, size_t> indexes_;            // Of the open ranges.
  std::unordered_map<uint64_t, size_t>::node_type closed_;  // To use it again spares an allocation.
  std::vector<size_t> path_;
};

}  // namespace gpuprof
