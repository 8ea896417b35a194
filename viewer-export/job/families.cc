#include "viewer-export/job/families.h"

#include <algorithm>
#include <ranges>

namespace gpuprof {

Families::Families(Traces traces) {
  for (const Trace& trace : traces) {
    const Process& process = trace.process;
    programs_[{process.host, process.lineage, process.pid}].push_back(&trace);
    children_[{process.host, process.lineage, process.parent_pid}].push_back(&trace);
  }
}

Families::Members Families::Find(const Index& index, const Process& relative, Pid pid) {
  const auto found = index.find({relative.host, relative.lineage, pid});
  return found != index.end() ? found->second : Members();
}

Pid Families::TracedAncestorOf(const Process& process) const {
  const auto is_traced = [&](Pid pid) { return !Find(programs_, process, pid).empty(); };
  if (is_traced(process.parent_pid)) return process.parent_pid;
  const auto found = std::ranges::find_if(process.ancestors, is_traced);
  return found != process.ancestors.end() ? *found : Pid{};
}

bool Families::IsSuccessor(const Process& process) const {
  constexpr ptrdiff_t kFewestSuccessors = 3;  // Fewer are no loop.
  auto siblings =
      Find(children_, process, process.parent_pid) |
      std::views::filter([&](const Trace* other) { return other->process.pid != process.pid; });
  const auto starts_after = [](HostTime time) {
    return [time](const Trace* other) { return other->process.started_at > time; };
  };
  HostTime first_end = process.started_at;
  for (const Trace* other : siblings) {
    const Process& its = other->process;
    if (other->LastSeen() < first_end &&
        std::ranges::none_of(Find(programs_, its, its.pid), starts_after(its.started_at))) {
      first_end = other->LastSeen();
    }
  }
  return first_end < process.started_at &&
         std::ranges::count_if(siblings, starts_after(first_end)) + 1 >= kFewestSuccessors;
}

}  // namespace gpuprof
