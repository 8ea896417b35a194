#include "viewer-export/derive/graph/graph.h"

#include <algorithm>

namespace gpuprof {
namespace {

void Renumber(GraphPart& part, const std::vector<CostId>& ids) {
  for (GraphPart::CostTime& entry : part.costs) entry.cost = ids[entry.cost];
}

}  // namespace

void Graph::Add(GraphPart part, const CostTable& costs) {
  Renumber(parts_.emplace_back(std::move(part)), costs_.Merge(costs));
}

void Graph::Merge(Graph& other) {
  const std::vector<CostId> ids = costs_.Merge(other.costs_);
  for (GraphPart& part : std::exchange(other.parts_, {})) {
    Renumber(parts_.emplace_back(std::move(part)), ids);
  }
}

void Graph::Serialise(Archive& archive) {
  archive(costs_);
  parts_.resize(archive.Count(parts_.size()),
                {.nodes = NodeTape(store_), .work = Tape<WorkBetween>(store_)});
  for (GraphPart& part : parts_) archive(part);
}

void Graph::Settle() {
  const std::vector<CostId> ids = costs_.Sort();
  for (GraphPart& part : parts_) Renumber(part, ids);
  std::sort(parts_.begin(), parts_.end(), [](const GraphPart& a, const GraphPart& b) {
    return std::tie(a.rank, a.recorded.start, a.host, a.pid, a.recorded.end) <
           std::tie(b.rank, b.recorded.start, b.host, b.pid, b.recorded.end);
  });
  for (const GraphPart& part : parts_) ranks_.push_back(part.rank);
}

std::pair<uint32_t, uint32_t> Graph::PartsOf(Rank rank) const {
  // Most jobs have one process for each rank, and all of them.
  uint32_t first = Raw(rank);
  if (first >= ranks_.size() || ranks_[first] != rank || (first != 0 && ranks_[first - 1] == rank))
    first = std::ranges::lower_bound(ranks_, rank) - ranks_.begin();
  uint32_t end = first;
  while (end < ranks_.size() && ranks_[end] == rank) ++end;
  return {first, end};
}

TimeSpan Graph::Recorded() const {
  TimeSpan all;
  for (const GraphPart& part : parts_) all.Add(part.recorded);
  return all.Empty() ? TimeSpan{CommonTime{}, CommonTime{}} : all;
}

TimeSpan Graph::Working() const {
  TimeSpan gpu_work, communication;
  for (const GraphPart& part : parts_) {
    gpu_work.Add(part.gpu_work);
    communication.Add(part.communication);
  }
  return !gpu_work.Empty() ? gpu_work : !communication.Empty() ? communication : Recorded();
}

bool Graph::HasGpuWork() const {
  return std::any_of(parts_.begin(), parts_.end(),
                     [](auto& part) { return !part.gpu_work.Empty(); });
}

}  // namespace gpuprof
