#include <map>

#include "viewer-export/derive/graph/dependencies.h"
#include "viewer-export/reports/common/report.h"

namespace gpuprof {
namespace {

class PathReport : public FactReport {
 public:
  PathReport(Facts& facts, const RowOptions& options)
      : by_rank_(options.by_rank),
        by_process_(options.by_process),
        dependencies_(Dependencies::Of(facts)) {}

  Table Tabulate(const TableOptions& options) override {
    const Graph& graph = dependencies_.TheGraph();
    const CriticalPath& path = dependencies_.Path();
    std::map<std::tuple<Rank, Pid, PathKind, Name, Name>, std::pair<uint64_t, uint64_t>> sums;
    for (const PathRow& row : path.Rows()) {
      const Cost& cost = graph.Costs()[row.key.cost];
      const GraphPart& part = graph.Parts()[row.key.part];
      // A pool's work shows by its function, at the line that waited for it.
      const bool names_function =
          row.Placed() != row.key.cost && cost.name.View() == StateName(State::kRunning);
      auto& [time, inferred] = sums[{by_rank_ ? part.rank : Rank{}, by_process_ ? part.pid : Pid{},
                                     cost.kind, names_function ? cost.function : cost.name,
                                     graph.Costs()[row.Placed()].ShownSite()}];
      time += row.time;
      inferred += row.inferred;
    }

    Table table;
    if (by_rank_) table.columns.push_back(kRankColumn);
    if (by_process_) table.columns.push_back(kProcessColumn);
    table.columns.insert(table.columns.end(),
                         {{"kind", Unit::kText},
                          {"name", Unit::kCode},
                          {"site", Unit::kSite},
                          {"total_ns", Unit::kNanoseconds},
                          {"percent", Unit::kPercent},
                          Column{"inferred_ns", Unit::kNanoseconds}.Expendable(1).HiddenIfBlank()});
    for (const auto& [key, sum] : sums) {
      const auto& [rank, pid, kind, name, site] = key;
      if (sum.first == 0) continue;
      Row& row = table.rows.emplace_back();
      if (by_rank_) row.push_back(NumberCell(rank));
      if (by_process_) row.push_back(NumberCell(pid));
      row.insert(row.end(), {Name(KindName(kind)), name, TextCell(site), sum.first,
                             100.0 * sum.first / path.Duration(), sum.second});
    }
    table.says_little = path.SaysLittle();
    table.Order(options, "total_ns");
    return table;
  }

 private:
  bool by_rank_, by_process_;
  Dependencies& dependencies_;
};

}  // namespace

extern constexpr ReportSpec kPathReport{"path", "Critical path", GetReport<PathReport>};

}  // namespace gpuprof
