// Runs the rules in this folder, and keeps the proposals for which the graph predicts a saving.
#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "viewer-export/base/quantities.h"
#include "viewer-export/derive/graph/dependencies.h"
#include "viewer-export/derive/step_overview.h"
#include "viewer-export/reports/advice/findings.h"
#include "viewer-export/reports/advice/rule.h"
#include "viewer-export/reports/common/report.h"

namespace gpuprof {
namespace {

// From the particular to the general.
constexpr void (*kRules[])(advice::Losses&, advice::Proposals&) = {
    advice::FindLateRanks,     advice::FindStarvedWaits,     advice::FindBarriers,
    advice::FindLateReceivers, advice::FindCommunication,    advice::FindAllocations,
    advice::FindCopies,        advice::FindSynchronisations, advice::FindTinyKernels,
    advice::FindTurnover,      advice::FindPickling,         advice::FindUnevenRegions,
    advice::FindIdleWorkers,   advice::FindContention,       advice::FindStarvedWork,
    advice::FindHostDelays};

// A service waits for requests, so only its requests tell which of its threads' waits are losses.
void SetAsideWaits(advice::Losses& losses) {
  using enum State;
  for (const State state : {kIo, kSleep, kLock, kChild, kGil, kRunnable, kBarrier}) {
    losses.SetAside([&](const advice::Loss& loss) { return loss.cost.state == state; },
                    {std::string(StateName(state)), "", 1});
  }
  // Without a GPU to feed, what its threads work on is the requests themselves.
  if (losses.HasGpuWork()) return;
  losses.SetAside([](const advice::Loss& loss) { return loss.cost.state != kGc; },
                  {"running", "", 1});
}

// Whether a proposal saves enough, by itself and against other remedies for the same loss.
bool IsFinding(const advice::Proposals& all, std::span<const uint64_t> savings, size_t i,
               uint64_t floor) {
  const auto outdoes = [&](size_t later, size_t earlier) {
    return all[later].is_second_choice ? savings[later] > 2 * savings[earlier]
                                       : savings[later] >= savings[earlier] + floor;
  };
  for (size_t j = 0; j < all.size(); ++j) {
    const size_t earlier = std::min(i, j), later = std::max(i, j);
    const bool are_rivals = all[later].is_second_choice
                                ? later == earlier + 1
                                : all[i].rule == all[j].rule && all[i].site == all[j].site;
    if (i != j && are_rivals && outdoes(later, earlier) != (i == later)) return false;
  }
  return all[i].attainable * savings[i] >= floor;
}

// It removes what a finding may be a symptom of: the host's faults and, for a wait, work that is
// rare beside that.
Scenario WithoutCausesOf(const advice::Proposal& finding, const advice::Proposals& all) {
  using enum advice::Proposal::Role;
  const bool is_wait = finding.role == kWaitForGpu;
  Scenario mended{.keeps_start_up = is_wait || finding.scenario.keeps_start_up};
  if (!is_wait && finding.role != kWorkOfHost) return mended;
  uint64_t stalls = 0;
  for (const advice::Proposal& delay : all) {
    const bool is_rare =
        is_wait && delay.role == kWorkOfHost && 2 * (stalls + delay.occasions) < finding.occasions;
    if (is_rare) stalls += delay.occasions;
    if (!is_rare && delay.role != kFaultOfHost) continue;
    std::ranges::copy(delay.scenario.scales, std::back_inserter(mended.scales));
    mended.ideal_network |= delay.scenario.ideal_network;
  }
  return mended;
}

Row RowOf(const advice::Finding& finding, int64_t whole, Cell command) {
  return {Name(finding.rule),
          TextCell(finding.site),
          finding.cost,
          Name(finding.message),
          finding.saving,
          100.0 * finding.saving / std::max<int64_t>(whole, 1),
          command};
}

class AdviceReport : public FactReport {
 public:
  AdviceReport(Facts& facts, const RowOptions& options)
      : dependencies_(Dependencies::Of(facts)),
        steps_(facts.Get<StepOverview>()),
        ranks_(facts.Get<RankTimes>(size_t{0})),
        regions_(facts.Get<ParallelRegions>(options)),
        slow_(facts.Get<serving::SlowRequests>(Requests::Scope::kServices)),
        recompilations_(facts.Get<Recompilations>()) {}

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
    advice::Losses losses(dependencies_.TheGraph(), dependencies_.Path(), ranks_.Rows(), regions_,
                          steps_.Series().steps.size() > 1);
    const RequestSeries& series = slow_.Series();
    if (!series.is_service) {
      AddFindingsOfRun(losses, options, {}, table);
      if (table.rows.empty()) NoteUnexplainedTime(losses, table);
      table.Order(options, "saving_ns");
      return table;
    }

    // Savings of the p99 do not compare with those of the run, and come first.
    const advice::Findings findings = advice::FindSlowRequests(slow_);
    AddFindingsOfRun(losses, options, findings, table);
    table.Order({}, "saving_ns");
    const Name command("gpuprof summary " + options.selection + " --report tail");
    for (size_t i = 0; i < findings.size(); ++i) {
      table.rows.insert(table.rows.begin() + i, RowOf(findings[i], series.p99, command));
    }
    if (table.rows.empty()) {
      table.outline = {{.words = "No findings: no cause stands out among the slow requests."}};
    }
    table.Order(options);
    return table;
  }

 private:
  // A loss may lie in that time, so the usual words for no findings would say too much.
  static void NoteUnexplainedTime(advice::Losses& losses, Table& table) {
    losses.ForgetExplanations();
    const uint64_t on_host =
        losses
            .All([](const advice::Loss& loss) {
              return loss.cost.state == State::kUnknown && loss.cost.site.View() == kNoStackFrame;
            })
            .time;
    const uint64_t on_gpu =
        losses.All([](const advice::Loss& loss) { return loss.cost.kind == PathKind::kUnknown; })
            .time;
    if (std::max(on_host, on_gpu) < losses.Floor()) return;
    table.outline = {
        {.words = fmt::format(
             "No findings, but nothing shows what the {} did for {} of the "
             "critical path.{}",
             on_gpu > on_host ? "GPU" : "program", ReadableTime(std::max(on_host, on_gpu)),
             on_gpu > on_host
                 ? " It may have run work from before the recording, or another process's."
                 : "")}};
  }

  void AddFindingsOfRun(advice::Losses& losses, const TableOptions& options,
                        const advice::Findings& earlier, Table& table) {
    const auto duration = static_cast<int64_t>(dependencies_.Path().Duration());
    for (const advice::Finding& finding :
         advice::FindRecompilations(recompilations_, losses.Floor())) {
      if (std::ranges::count(earlier, finding.site, &advice::Finding::site) == 0) {
        table.rows.push_back(RowOf(finding, duration, Cell()));
      }
      losses.SetAside(
          [&](const advice::Loss& loss) {
            return loss.cost.site == finding.site && loss.cost.kind == PathKind::kHost;
          },
          {"host", advice::AsOption(finding.site), 1});
    }
    if (slow_.Series().is_service) SetAsideWaits(losses);
    // Lines that save too little by themselves may save enough together. That is often so for all
    // of them, and then one pass over the graph does for both rounds.
    advice::Proposals proposals = Propose(losses), both = proposals;
    for (const advice::Proposal& proposal : proposals) {
      if (!proposal.place.Empty()) losses.too_small.insert(proposal.place);
    }
    std::ranges::move(Propose(losses), std::back_inserter(both));
    std::vector<uint64_t> savings = SavingsOf(both);
    losses.too_small.clear();
    for (size_t i = 0; i < proposals.size(); ++i) {
      if (savings[i] < losses.Floor() && !proposals[i].place.Empty())
        losses.too_small.insert(proposals[i].place);
    }
    proposals = Propose(losses);
    savings = SavingsOf(proposals);

    advice::Proposals findings;
    for (size_t i = 0; i < proposals.size(); ++i) {
      if (IsFinding(proposals, savings, i, losses.Floor())) findings.push_back(proposals[i]);
    }
    DropSymptoms(findings, losses.Floor());
    RenameFalseStragglers(findings);
    savings = SavingsOf(findings);
    for (size_t i = 0; i < findings.size(); ++i) {
      advice::Proposal& finding = findings[i];
      const uint64_t loss = finding.loss != 0 ? finding.loss : savings[i];
      if (2 * savings[i] > 3 * loss)
        finding.message +=
            " The saving is larger than that time, since other work could then overlap.";
      finding.message += AlternativeTo(finding);
      const Name command("gpuprof whatif " + options.selection + " " + finding.scenario.Options());
      table.rows.push_back(RowOf({finding.rule, finding.site, loss, savings[i], finding.message},
                                 duration, command));
    }
  }

  // Ranks that run different code each have lines at which they spend longer than the others.
  void RenameFalseStragglers(advice::Proposals& findings) const {
    const auto is_false = [&](const advice::Proposal& finding) {
      const auto& sharing = finding.alternative;
      return sharing && !sharing->if_futile.empty() &&
             10 * SavingOf(sharing->scenario) < SavingOf(finding.scenario);
    };
    // That names the very call at which they take turns.
    if (std::ranges::count(findings, "late-receiver", &advice::Proposal::rule) != 0)
      std::erase_if(findings, is_false);
    for (advice::Proposal& finding : findings) {
      if (!finding.alternative || !is_false(finding)) continue;
      finding.rule = "serialisation";
      finding.message = finding.alternative->if_futile;
      finding.alternative.reset();
    }
  }

  // A sentence, or nothing.
  std::string AlternativeTo(const advice::Proposal& finding) const {
    if (!finding.alternative) return "";
    const uint64_t own = SavingOf(finding.scenario),
                   other = SavingOf(finding.alternative->scenario);
    const auto [less, more] = std::minmax(own, other);
    if (more - less < more / 10) return "";
    return fmt::format(" {} would save {}.", finding.alternative->words, ReadableTime(other));
  }

  // A wait for the GPU lays any delay of the host's bare, and a fault draws out work that the GPU
  // would have hidden. Removing either saves the same, so only the cause is a finding.
  void DropSymptoms(advice::Proposals& findings, uint64_t floor) {
    std::vector<size_t> suspects;
    advice::Proposals trials;  // For each of those: without its causes, and then without it too.
    for (size_t i = 0; i < findings.size(); ++i) {
      Scenario mended = WithoutCausesOf(findings[i], findings);
      if (mended.scales.empty()) continue;
      suspects.push_back(i);
      trials.push_back({.scenario = mended});
      mended.no_sync = findings[i].scenario.no_sync;
      std::ranges::copy(findings[i].scenario.scales, std::back_inserter(mended.scales));
      trials.push_back({.scenario = mended});
    }
    const std::vector<uint64_t> savings = SavingsOf(trials);
    for (size_t k = suspects.size(); k-- > 0;) {
      if (savings[2 * k + 1] < savings[2 * k] + floor)
        findings.erase(findings.begin() + suspects[k]);
    }
  }

  advice::Proposals Propose(advice::Losses& losses) {
    losses.ForgetExplanations();
    advice::Proposals proposals;
    for (const auto rule : kRules) rule(losses, proposals);
    const auto settle = [&](Scenario& one) { one.keeps_start_up = losses.ChangesStartUp(one); };
    for (advice::Proposal& proposal : proposals) {
      settle(proposal.scenario);
      if (proposal.alternative) settle(proposal.alternative->scenario);
    }
    return proposals;
  }

  // It takes one pass for all the scenarios that are new, with those of the alternatives.
  std::vector<uint64_t> SavingsOf(const advice::Proposals& proposals) {
    std::vector<Scenario> scenarios;
    const auto ask = [&](const Scenario& scenario) {
      if (savings_.try_emplace(scenario.Options()).second) scenarios.push_back(scenario);
    };
    for (const advice::Proposal& proposal : proposals) {
      ask(proposal.scenario);
      if (proposal.alternative) ask(proposal.alternative->scenario);
    }
    if (!scenarios.empty()) {
      const std::vector<int64_t> predicted = dependencies_.Savings(scenarios);
      for (size_t i = 0; i < predicted.size(); ++i) savings_[scenarios[i].Options()] = predicted[i];
    }
    std::vector<uint64_t> savings(proposals.size());
    for (size_t i = 0; i < savings.size(); ++i) savings[i] = SavingOf(proposals[i].scenario);
    return savings;
  }

  // Of one that SavingsOf has had.
  uint64_t SavingOf(const Scenario& scenario) const {
    return std::max<int64_t>(savings_.at(scenario.Options()), 0);
  }

  Dependencies& dependencies_;
  const StepOverview& steps_;
  const RankTimes& ranks_;
  const ParallelRegions& regions_;
  const serving::SlowRequests& slow_;
  const Recompilations& recompilations_;
  std::map<std::string, int64_t> savings_;  // By the scenario's options.
};

}  // namespace

extern constexpr ReportSpec kAdviceReport{"advice", "Advice", GetReport<AdviceReport>};

}  // namespace gpuprof
