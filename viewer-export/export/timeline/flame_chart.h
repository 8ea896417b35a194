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
  using Sink = std::function<void(uint32_t tid, int64_t time, Name function)>;

  FlameChart(StackNames& stacks, Sink sink) : stacks_(stacks), sink_(std::move(sink)) {}

  void Add(const Sample& sample);  // In order of time.
  void Finish();

 private:
  struct Thread {
    std::vector<Name> open;
    int64_t end = 0;  // Of the last sample.
  };

  void CloseTo(uint32_t tid, Thread& thread, size_t depth);

  StackNames& stacks_;
  Sink sink_;
  std::map<uint32_t, Thread> threads_;
};

}  // namespace gpuprof
