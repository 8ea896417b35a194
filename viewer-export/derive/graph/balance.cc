#include "viewer-export/derive/graph/balance.h"

#include <cmath>
#include <set>

namespace gpuprof {

Balance::Balance(const Graph& graph, const std::vector<bool>& included)
    : processes_(included.size()) {
  Parts sharing;
  std::set<uint64_t> call_counts, receipt_counts, collective_counts;
  for (size_t i = 0; i < included.size(); ++i) {
    const GraphPart& part = graph.Parts()[i];
    uint64_t calls = 0, receipts = 0, collectives = 0;
    part.work.ForEach([&](const WorkBetween& work) {
      ++calls;
      receipts += static_cast<uint64_t>(work.receives);
      collectives += static_cast<uint64_t>(work.synchronises);
    });
    if (!included[i] || calls == 0) continue;
    call_counts.insert(calls);
    receipt_counts.insert(receipts);
    collective_counts.insert(collectives);
    sharing.push_back(&part);
    processes_[i] = {part.work.Read(), part.work.Read()};
  }
  if (receipt_counts.size() == 1) {
    division_ = Division(Phases::kByReceipt, *receipt_counts.begin(), sharing);
    if (call_counts.size() != 1) return;
    Division by_call(Phases::kByCall, *call_counts.begin(), sharing);
    if (by_call.Moved(sharing) <= 2 * division_.Moved(sharing)) division_ = std::move(by_call);
  } else if (collective_counts.size() == 1) {
    division_ = Division(Phases::kByCollective, *collective_counts.begin(), sharing);
  } else {
    division_ = Division(Phases::kOne, 1, sharing);
  }
}

Balance::Division::Division(Phases phases, uint64_t ends, const Parts& parts)
    : phases_(phases), ends_in_phase_(1 + ends / kMostPhases) {
  for (const GraphPart* part : parts) {
    size_t index = 0;
    for (auto reader = part->work.Read(); reader.Front() != nullptr; ++index) {
      if (index == means_.size()) means_.emplace_back();
      means_[index] += static_cast<double>(ReadPhase(reader).work) / parts.size();
    }
  }
}

double Balance::Division::Moved(const Parts& parts) const {
  double moved = 0;
  for (const GraphPart* part : parts) {
    size_t index = 0;
    for (auto reader = part->work.Read(); reader.Front() != nullptr; ++index)
      moved += std::abs(ReadPhase(reader).work - means_[index]);
  }
  return moved;
}

Balance::Phase Balance::Division::ReadPhase(Tape<WorkBetween>::Reader& reader) const {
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
      phase = division_.ReadPhase(process->ahead);
      process->calls_left = phase.calls;
      ++process->phases;
    }
    --process->calls_left;
    const double share =
        phase.work != 0 ? static_cast<double>(work->duration) / phase.work : 1.0 / phase.calls;
    process->change += share * division_.Mean(process->phases - 1) - work->duration;
  }
  return process->change;
}

}  // namespace gpuprof
