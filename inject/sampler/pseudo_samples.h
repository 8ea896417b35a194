// Records CPU time that belongs to no sampled thread, under a name that stands in place of a stack.
#pragma once

#include "collector/base/log.h"
#include "collector/channel/channel.h"

namespace gpuprof {

// For a source's `stop` hook. The time goes to the supervisor's thread, which has no samples of its
// own.
class PseudoSamples {
 public:
  // False where only captures count, since a process's total says nothing of them.
  static bool AreWanted();

  PseudoSamples();
  void Add(MessageParts name, uint64_t cpu_ns);

 private:
  Channel* channel_;
};

}  // namespace gpuprof
