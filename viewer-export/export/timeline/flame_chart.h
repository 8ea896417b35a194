#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <vector>

#include "viewer-export/join/observer.h"
#include "viewer-export/symbols/stack_names.h"

namespace gpuprof {

// Turns each thread's samples into nested slices: a function lasts as long as consecutive samples
// have it at the same place in their stacks.
class FlameChart {
 public:
  // Called in order for each thread. An empty `function` ends the innermost slice.
  using Sink = std::function<void(Tid tid, RunTime time, Name function)>;

  FlameChart(StackNames& stacks, Sink sink) : stacks_(stacks), sink_(std::move(sink)) {}

  void Add(const Sample& sample);  // In order of time.
  void Finish();

 private:
  struct Thread {
    std::vector<Name> open;
    RunTime end{};  // Of the last sample.
  };

  void CloseTo(Tid tid, Thread& thread, size_t depth);

  StackNames& stacks_;
  Sink sink_;
  std::map<Tid, Thread> threads_;
};

}  // namespace gpuprof
