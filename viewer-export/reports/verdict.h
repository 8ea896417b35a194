// The few lines that open a summary: how busy the GPU was, and the largest costs.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "viewer-export/reports/common/table.h"

namespace gpuprof {

class Verdict {
 public:
  struct Cost {
    uint64_t time;
    std::string what;  // Words, which may lead up to `code`.
    Name code;
  };
  struct Section {
    std::string headline;
    uint64_t whole;  // What the costs are shares of.
    std::vector<Cost> costs;
  };

  // Takes each report's table before any row is left out, however its rows are split.
  void Add(const Table& table);
  std::vector<Section> Sections() const;

 private:
  using Costs = std::map<std::pair<std::string, Name>, uint64_t>;

  void AddLane(const Table& table, const Row& row);
  std::string GpuHeadline() const;

  uint64_t gpu_span_ = 0, gpu_busy_ = 0;
  std::vector<double> busy_percents_;  // Of each device, or stream.
  std::string_view lanes_ = "devices";
  std::set<Name> gpus_;
  uint64_t most_ranks_ = 0;  // That share one GPU.
  Costs gpu_, ranges_, operators_, cpu_;
};

}  // namespace gpuprof
