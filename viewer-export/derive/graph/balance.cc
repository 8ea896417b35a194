#include "viewer-export/derive/graph/balance.h"

#include <set>

namespace gpuprof {

Balance::Balance(const Graph& graph, const std::vector<bool>& included)
    : processes_(included.size()) {
  constexpr uint64_t kMostPhases = 1 << 20;
  std::set<uint64_t> patterns, receipt_counts, collective_counts;
  std::vector<const GraphPart*> sharing;
  uint64_t most_calls = 0;
  for (size_t i = 0; i < included.size(); ++i) {
    const GraphPart& part = graph.Parts()[i];
    uint64_t calls = 0, pattern = 0, receipts = 0, collectives = 0;
    part.work.ForEach([&](const WorkBetween& work) {
      ++calls;
      pattern = MixWords(pattern, static_cast<uint64_t>(work.receives), 0);
      receipts += static_cast<uint64_t>(work.receives);
      collectives += static_cast<uint64_t>(work.synchronises);
    });
    if (!included[i] || calls == 0) continue;
    most_calls = std::max(most_calls, calls);
    patterns.insert(pattern);
    receipt_counts.insert(receipts);
    collective_counts.insert(collectives);
    sharing.push_back(&part);
    processes_[i] = {part.work.Read(), part.work.Read()};
  }
  const auto choose = [&](Phases phases, uint64_t ends) {
    phases_ = phases;
    ends_in_phase_ += ends / kMostPhases;
  };
  if (patterns.size() == 1) {
    choose(Phases::kByCall, most_calls);
  } else if (receipt_counts.size() == 1) {
    choose(Phases::kByReceipt, *receipt_counts.begin());
  } else if (collective_counts.size() == 1) {
    choose(Phases::kByCollective, *collective_counts.begin());
  }
  for (const GraphPart* part : sharing) {
    size_t index = 0;
    for (auto reader = part->work.Read(); reader.Front() != nullptr; ++index) {
      if (index == means_.size()) means_.emplace_back();
      means_[index] += static_cast<double>(ReadPhase(reader).work) / sharing.size();
    }
  }
}

Balance::Phase Balance::ReadPhase(Tape<WorkBetween>::Reader& reader) const {
  Phase phase;
  for (uint64_t ends = 0; ends < ends_in_phase_ && reader.Front() != nullptr; reader.Pop()) {
    const WorkBetween& work = *reader.Front();
    ++phase.calls;
    phase.work += work.duration;
    if (phases_ == Phases::kByCall || (phases_ == Phases::kByReceipt && work.receives) ||
        (phases_ == Phases::kByCollective && work.synchronises))
      ++ends;
  }
  return phase;
}

double Balance::ChangeBefore(uint32_t part, CommonTime time) {
  std::optional<Process>& process = processes_[part];
  if (!process) return 0;
  for (; const WorkBetween* work = process->next.Front(); process->next.Pop()) {
    if (work->start >= time) break;
    Phase& phase = process->phase;
    if (process->calls_left == 0) {
      phase = ReadPhase(process->ahead);
      process->calls_left = phase.calls;
      ++process->phases;
    }
    --process->calls_left;
    const double share =
        phase.work != 0 ? static_cast<double>(work->duration) / phase.work : 1.0 / phase.calls;
    process->change += share * means_[process->phases - 1] - work->duration;
  }
  return process->change;
}

}  // namespace gpuprof
