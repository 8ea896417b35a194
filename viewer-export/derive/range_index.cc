#include "viewer-export/derive/range_index.h"

#include <algorithm>

#include "viewer-export/base/sorter.h"
#include "viewer-export/model/counter_families.h"

namespace gpuprof {
namespace {

constexpr size_t kBlockSize = 256;

struct LaneRange {
  Task task;
  Tid tid;
  RunTime start, end;
  RangeKey key;

  bool operator<(const LaneRange& other) const {
    return std::tie(task, tid, start, other.end) <
           std::tie(other.task, other.tid, other.start, end);
  }
};

struct RangeCollector final : Observer {
  void OnRange(const Range& range) override {
    const Annotation& annotation = range.annotation;
    families.Add(annotation, range.tid);
    const RangeKey key{annotation.label->name, CategoryOf(*annotation.label),
                       annotation.TypedPayload()};
    const bool has_task = annotation.task != Task::kNone;
    if (has_task) ranges.Add({annotation.task, Tid{}, range.start, range.end, key});
    if (range.nests || !has_task) ranges.Add({Task::kNone, range.tid, range.start, range.end, key});
  }
  void OnOperator(const TorchOperator& op) override {
    if (const auto block = op.AsRange()) OnRange(*block);
  }
  void End() override { families.Finish(); }

  CounterFamilies families;
  Sorter<LaneRange> ranges;
};

}  // namespace

void RangeIndex::Build() {
  RangeCollector collector;
  ReadOptions options = job_.reading;
  options.host_only = true;
  Notes repeated;  // The main pass has them too.
  ReadTrace(*trace_, options, collector, repeated);

  index_ = std::make_unique<Index>();
  std::vector<Stretch> block;
  const auto close_block = [&] {
    if (block.empty()) return;
    const uint64_t offset = index_->store.Append(block.data(), block.size() * sizeof(Stretch));
    index_->blocks.push_back({block[0].Where(), offset, block.size()});
    block.clear();
  };
  const auto add = [&](const Stretch& stretch) {
    block.push_back(stretch);
    if (block.size() == kBlockSize) close_block();
  };
  std::vector<LaneRange> open;  // Of one lane. All but the last may have ended.
  const auto leave_until = [&](RunTime time) {
    while (!open.empty() && open.back().end <= time) {
      const LaneRange last = open.back();
      while (!open.empty() && open.back().end <= last.end) open.pop_back();
      add({last.task, last.tid, last.end, open.empty() ? RangeKey() : open.back().key});
    }
  };
  collector.ranges.Drain([&](LaneRange range) {
    const bool is_same_lane =
        !open.empty() && open[0].task == range.task && open[0].tid == range.tid;
    leave_until(is_same_lane ? range.start : RunTime::kMax);
    range.key.name = collector.families.Of(range.key.name);
    if (!open.empty() && open.back().end >= range.end) {
      if (!range.key.payload.IsKnown()) range.key.payload = open.back().key.payload;
      if (range.key.category.Empty()) range.key.category = open.back().key.category;
    }
    add({range.task, range.tid, range.start, range.key});
    open.push_back(range);
  });
  leave_until(RunTime::kMax);
  close_block();
}

// A lane's last stretch is empty, so a time before another lane's first finds no range.
RangeKey RangeIndex::In(Lane lane, RunTime time) {
  const Place place{lane, time};
  const auto after = std::ranges::upper_bound(index_->blocks, place, {}, &Block::first);
  if (after == index_->blocks.begin()) return {};
  const Block& block = after[-1];
  auto& [loaded, stretches] =
      index_->loaded[(after - index_->blocks.begin()) % index_->loaded.size()];
  if (std::exchange(loaded, &block) != &block) {
    stretches.resize(block.size);
    index_->store.Read(block.offset, stretches.data(), block.size * sizeof(Stretch));
  }
  return std::ranges::upper_bound(stretches, place, {}, &Stretch::Where)[-1].key;
}

RangeKey RangeIndex::At(Tid tid, Task task, RunTime time) {
  if (!index_) Build();
  const RangeKey own = task != Task::kNone ? In({task, Tid{}}, time) : RangeKey();
  return own != RangeKey() ? own : In({Task::kNone, tid}, time);
}

}  // namespace gpuprof
