// Runs the rules in this folder, and keeps the proposals for which the graph predicts a saving.
#include <algorithm>

#include "viewer-export/derive/graph/dependencies.h"
#include "viewer-export/reports/advice/rule.h"
#include "viewer-export/reports/common/report.h"

namespace gpuprof {
namespace {

// From the particular to the general.
constexpr void (*kRules[])(advice::Losses&, advice::Proposals&) = {
    advice::FindLateRanks, advice::FindCommunication,    advice::FindAllocations,
    advice::FindCopies,    advice::FindSynchronisations, advice::FindContention,
    advice::FindHostDelays};

// Whether it would shorten the start-up or the shutdown by more than a thousandth of the run.
bool ChangesStartUp(const Scenario& scenario, const Graph& graph, const CriticalPath& path) {
  const bool has_gpu_work = graph.HasGpuWork();
  uint64_t changed = 0;
  for (const PathRow& row : path.Rows()) {
    const Cost& cost = graph.Costs()[row.key.cost];
    if (row.key.is_working && !cost.is_start_up) continue;
    const Effect effect = scenario.On(cost, has_gpu_work);
    changed += (row.key.is_working ? effect.while_working : effect.own) != 1 ? row.time : 0;
  }
  return changed > path.Duration() / 1000;
}

class AdviceReport : public FactReport {
 public:
  AdviceReport(Facts& facts, const RowOptions& /*options*/)
      : dependencies_(Dependencies::Of(facts)), ranks_(facts.Get<RankTimes>(size_t{0})) {}

  Table Tabulate(const TableOptions& options) override {
    // By FindingColumn.
    Table table{.columns = {{"rule", Unit::kText},
                            {"site", Unit::kSite},
                            {"cost_ns", Unit::kNanoseconds},
                            {"message", Unit::kText},
                            {"saving_ns", Unit::kNanoseconds},
                            {"percent", Unit::kPercent},
                            {"whatif", Unit::kText}},
                .form = Table::Form::kFindings};
    const Graph& graph = dependencies_.TheGraph();
    const auto duration = static_cast<int64_t>(dependencies_.Path().Duration());
    advice::Losses losses(graph, dependencies_.Path(), ranks_.Rows());
    advice::Proposals proposals;
    for (const auto rule : kRules) rule(losses, proposals);
    if (proposals.empty()) return table;

    std::vector<Scenario> scenarios;
    for (advice::Proposal& proposal : proposals) {
      Scenario& scenario = proposal.scenario;
      scenario.keeps_start_up = ChangesStartUp(scenario, graph, dependencies_.Path());
      scenarios.push_back(scenario);
    }
    const std::vector<int64_t> predicted = Predict(graph, scenarios);
    std::vector<uint64_t> savings;
    for (const int64_t time : predicted) savings.push_back(std::max<int64_t>(duration - time, 0));

    for (size_t i = 0; i < proposals.size(); ++i) {
      const advice::Proposal& proposal = proposals[i];
      // A rule may offer a wider fix for the same site, which must earn its place.
      bool is_worth_it = savings[i] >= losses.Floor();
      for (size_t j = 0; j < proposals.size(); ++j) {
        if (j == i || proposals[j].rule != proposal.rule || proposals[j].site != proposal.site)
          continue;
        is_worth_it &= j < i ? savings[i] >= savings[j] + losses.Floor()
                             : savings[j] < savings[i] + losses.Floor();
      }
      if (!is_worth_it) continue;
      table.rows.push_back(
          {Name(proposal.rule), TextCell(proposal.site),
           proposal.loss != 0 ? proposal.loss : savings[i], Name(proposal.message), savings[i],
           100.0 * savings[i] / duration,
           Name("gpuprof whatif " + options.selection + " " + proposal.scenario.Options())});
    }
    table.Order(options, "saving_ns");
    return table;
  }

 private:
  Dependencies& dependencies_;
  const RankTimes& ranks_;
};

}  // namespace

extern constexpr ReportSpec kAdviceReport{"advice", "Advice", GetReport<AdviceReport>};

}  // namespace gpuprof
