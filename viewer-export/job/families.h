// Which of a run's processes started which.
#pragma once

#include <map>
#include <span>
#include <string_view>
#include <tuple>
#include <vector>

#include "viewer-export/model/trace.h"

namespace gpuprof {

class Families {
 public:
  using Members = std::span<const Trace* const>;

  Families() = default;
  explicit Families(Traces traces);  // They must outlive it.

  Members ChildrenOf(const Process& process) const { return Find(children_, process, process.pid); }
  // The nearest, or 0. Shells and compilers' drivers lie between many processes, and leave no
  // trace.
  Pid TracedAncestorOf(const Process& process) const;
  // Its parent starts processes again and again, and an earlier one had ended before it began.
  bool IsSuccessor(const Process& process) const;

 private:
  // A pid means the same only within one host and one lineage.
  using Key = std::tuple<std::string_view, decltype(Process::lineage), Pid>;
  using Index = std::map<Key, std::vector<const Trace*>>;

  static Members Find(const Index& index, const Process& relative, Pid pid);

  Index programs_;  // A process has a trace for each that it execs.
  Index children_;
};

}  // namespace gpuprof
