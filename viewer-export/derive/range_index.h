// The ranges around any moment of a thread or task.
//
// A range is read as it ends, after the events inside it. So the first question takes a pass over
// the trace, which leaves the stretches between the ranges' edges in scratch space.
#pragma once

#include <array>

#include "viewer-export/base/spill_buffer.h"
#include "viewer-export/derive/grouping.h"

namespace gpuprof {

class RangeIndex final : public TraceFact {
 public:
  explicit RangeIndex(Facts& facts) : job_(facts.Need({})) {}

  // The innermost range's name, and the innermost payload and category.
  RangeKey At(Tid tid, Task task, RunTime time);

  void Begin(const TraceContext& context) override { trace_ = &context.trace; }
  void ForgetTrace() override { index_.reset(); }

 private:
  using Lane = std::pair<Task, Tid>;  // A task, or else a thread.
  using Place = std::pair<Lane, RunTime>;
  // It lasts until the next.
  struct Stretch {
    Task task;
    Tid tid;
    RunTime start;
    RangeKey key;

    Place Where() const { return {{task, tid}, start}; }
  };
  struct Block {
    Place first;
    uint64_t offset, size;
  };
  struct Index {
    SpillBuffer store;
    std::vector<Block> blocks;
    std::array<std::pair<const Block*, std::vector<Stretch>>, 64> loaded{};
  };

  void Build();
  RangeKey In(Lane lane, RunTime time);

  const Job& job_;
  const Trace* trace_ = nullptr;
  std::unique_ptr<Index> index_;
};

}  // namespace gpuprof
