// `gpuprof whatif`: how long the run would take after some changes.
#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>

#include "collector/setting_values.h"
#include "tools/gpuprof/messages.h"
#include "tools/gpuprof/progress_bar.h"
#include "tools/gpuprof/selection.h"
#include "tools/gpuprof/tables.h"
#include "viewer-export/base/error.h"
#include "viewer-export/base/quantities.h"
#include "viewer-export/derive/graph/dependencies.h"
#include "viewer-export/export/escape.h"
#include "viewer-export/export/tables/prose.h"

namespace gpuprof {
namespace {

constexpr double kLargestFactor = 1e6;

Scale ScaleOf(std::string_view typed) {
  const size_t equals = typed.rfind('=');
  const std::string_view number = equals == typed.npos ? "" : Trim(typed.substr(equals + 1));
  const std::string_view target = typed.substr(0, equals);
  const size_t at = target.find('@');
  Scale scale{std::string(Trim(target.substr(0, at))),
              std::string(at == target.npos ? "" : Trim(target.substr(at + 1)))};
  const auto [end, error] = std::from_chars(number.begin(), number.end(), scale.factor);
  if (scale.name.empty() || error != std::errc() || end != number.end() || !(scale.factor >= 0) ||
      scale.factor > kLargestFactor) {
    RejectValue(
        "--scale", typed,
        "NAME=FACTOR or NAME@SITE=FACTOR, such as gemm=0.5 for half the time, or sleep@app.py:7=0");
  }
  return scale;
}

Scenario ScenarioOf(const Arguments& arguments) {
  Scenario scenario{.balance = arguments.balance, .keeps_start_up = arguments.keep_start_up};
  for (const std::string& typed : arguments.scales) scenario.scales.push_back(ScaleOf(typed));
  for (const std::string& site : arguments.no_sync) scenario.no_sync.emplace_back(Trim(site));
  for (const std::string& ideal : arguments.ideal) {
    (Choose("ideal", ideal, {"host", "network"}) == 0 ? scenario.ideal_host
                                                      : scenario.ideal_network) = true;
  }
  return scenario;
}

std::set<Rank> ChosenRanks(const std::string& typed, Traces traces) {
  const std::optional<RankSet> wanted = ParseRanks(typed);
  if (!wanted) RejectValue("--on-rank", typed, "a list such as 0,4-7");
  const std::set<Rank> present = RanksOf(traces);
  std::set<Rank> chosen = present;
  std::erase_if(chosen, [&](Rank rank) { return !wanted->Contains(Raw(rank)); });
  if (chosen.empty()) {
    throw Error(fmt::format("no trace matches --on-rank {}; there are traces of {}", typed,
                            DescribeRanks(present)));
  }
  return chosen;
}

// "; did you mean ...?", with names that contain what was typed or are a slip away from it.
std::string Suggestions(std::string_view typed, const std::set<Name>& names) {
  constexpr size_t kMost = 4;
  std::vector<std::string_view> near, words;
  for (const Name name : names) {
    if (name.Empty()) continue;
    if (Normalize(name.View()).find(Normalize(typed)) != std::string::npos)
      near.push_back(name.View());
    const std::string_view word = Trim(name.View().substr(0, name.View().find_first_of("(<", 1)));
    words.push_back(word.substr(word.starts_with("void ") ? word.find(' ') + 1 : 0));
  }
  std::ranges::stable_sort(near, {}, &std::string_view::size);
  if (const std::string_view closest = ClosestWord(typed, words);
      near.empty() && !closest.empty()) {
    near.push_back(closest);
  }
  near.resize(std::min(near.size(), kMost));
  return near.empty() ? "" : "; did you mean " + Listed(near) + "?";
}

void RequireMatches(const Scenario& scenario, Dependencies& dependencies) {
  const Graph& graph = dependencies.TheGraph();
  const bool has_gpu_work = graph.HasGpuWork();
  std::vector<const Cost*> costs;
  std::vector<bool> is_chosen(graph.Costs().Size());
  for (const GraphPart& part : graph.Parts()) {
    if (!scenario.AppliesTo(part.rank)) continue;
    for (const auto& [id, time] : part.costs) {
      if (!is_chosen[id]) costs.push_back(&graph.Costs()[id]);
      is_chosen[id] = true;
    }
  }
  const auto sites_of = [&](auto test) {
    std::set<Name> sites;
    for (const Cost* cost : costs) {
      if (test(*cost)) sites.insert(cost->site);
    }
    return sites;
  };
  const auto some_of = [](const std::set<Name>& sites) {
    std::vector<std::string_view> some;
    for (const Name site : sites) {
      if (some.size() < 6) some.push_back(site.View());
    }
    return Listed(some) + (sites.size() > some.size() ? " and others" : "");
  };
  const std::string_view on_ranks = scenario.ranks ? " on those ranks" : "";

  for (size_t i = 0; i < scenario.scales.size(); ++i) {
    const Scale& scale = scenario.scales[i];
    const auto matching = [&](const Scale& one) {
      return sites_of(
          [&](const Cost& cost) { return one.Matches(cost, TargetBit(i), has_gpu_work); });
    };
    if (!matching(scale).empty()) continue;
    if (const std::set<Name> sites = matching({scale.name}); !sites.empty()) {
      throw Error(fmt::format("--scale: '{}' is not at '{}'{}; it is at {}", scale.name, scale.site,
                              on_ranks, some_of(sites)));
    }
    std::set<Name> names = dependencies.NamesSeen();
    for (const Cost* cost : costs) {
      names.insert(
          {cost->name, cost->call, Name(KindName(cost->kind)), Name(StateName(cost->state))});
    }
    const std::string near = Suggestions(scale.name, names);
    throw Error(fmt::format(
        "--scale: nothing{} is named '{}'{}", on_ranks, scale.name,
        near.empty() ? "; `gpuprof summary --report path` shows the names that matter" : near));
  }
  for (const std::string& site : scenario.no_sync) {
    if (!sites_of([&](const Cost& cost) { return IsSkippedBy(cost, site); }).empty()) continue;
    const std::set<Name> sites = sites_of(Synchronises);
    throw Error(fmt::format(
        "--no-sync: the host{} does not wait for the GPU or at a barrier at '{}'; {}. For a send's "
        "wait, give the call too, as in MPI_Send@FILE:LINE",
        on_ranks, site, sites.empty() ? "it never does" : "it does at " + some_of(sites)));
  }
}

// The path follows any wait whose cause is known, so those that stay on it have none.
int64_t UnexplainedWaits(const Graph& graph, const CriticalPath& path, const Scenario& scenario) {
  const bool has_gpu_work = graph.HasGpuWork();
  int64_t time = 0;
  for (const PathRow& row : path.Rows()) {
    const Cost& cost = graph.Costs()[row.key.cost];
    const State state = cost.state;
    const bool is_wait = state == State::kSleep || state == State::kIo || state == State::kChild;
    time += is_wait && !scenario.On(cost, has_gpu_work).is_named ? row.time : 0;
  }
  return time;
}

void WritePrediction(const Graph& graph, const CriticalPath& path, const Scenario& scenario,
                     int64_t predicted, Output& output) {
  const auto recorded = static_cast<int64_t>(path.Duration());
  const auto percent = [&](int64_t part) { return recorded == 0 ? 0 : 100.0 * part / recorded; };
  const int64_t change = std::abs(predicted - recorded);
  output << fmt::format("Recorded   {}\nPredicted  {}", ReadableTime(recorded),
                        ReadableTime(predicted));
  output << (percent(change) < 0.05
                 ? std::string(": no change\n\n")
                 : fmt::format(": {} ({:.1f}%) {}\n\n", ReadableTime(change), percent(change),
                               predicted < recorded ? "shorter" : "longer"));
  const double waits = std::floor(percent(UnexplainedWaits(graph, path, scenario)));
  WriteWrapped(
      "",
      fmt::format("{:.0f}% of the critical path rests on inferred edges. The model keeps every "
                  "other cost as recorded, with the profiler's own. It leaves out contention for "
                  "cores, memory bandwidth, the GPU and the network, and work that would be shared "
                  "out differently.{}",
                  percent(path.Inferred()),
                  waits == 0
                      ? ""
                      : fmt::format(" {}% of the path is sleeps and waits whose cause no trace "
                                    "shows. If they wait for the work that you change, as a "
                                    "loop that polls does, the real effect is larger.",
                                    waits)),
      std::min<size_t>(TerminalWidth(), 100), output);
}

}  // namespace

int RunWhatif(const Arguments& arguments) {
  const TableFormat format = FormatOf(arguments);
  Scenario scenario = ScenarioOf(arguments);
  std::vector<Name> targets;
  targets.reserve(scenario.scales.size());
  for (const Scale& scale : scenario.scales)
    targets.push_back(IsReservedName(scale.name) ? Name() : Name(scale.name));
  if (std::any_of(targets.begin() + std::min(targets.size(), Targets::kMost), targets.end(),
                  [](Name name) { return !name.Empty(); })) {
    throw UsageError(fmt::format("--scale takes at most {} names", Targets::kMost));
  }
  targets.resize(std::min(targets.size(), Targets::kMost));
  const Facts::Ask ask = [&](Facts& facts) { facts.Get<Dependencies>(targets); };
  const Job job =
      Selection(arguments, Selection::KeepNewestRun).PrepareNewest(Facts::PassesFor(ask));
  if (arguments.on_ranks) scenario.ranks = ChosenRanks(*arguments.on_ranks, job.run.traces);

  Notes notes = job.notes;
  const std::unique_ptr<Facts> facts = [&] {
    const ProgressBar bar("reading", job.share);
    return DeriveFacts(job, ask, notes, *arguments.team);
  }();
  if (!facts) return 0;
  Warn(notes);
  auto& dependencies = facts->Get<Dependencies>(targets);
  RequireMatches(scenario, dependencies);
  const CriticalPath& path = dependencies.Path();
  const auto recorded = static_cast<int64_t>(path.Duration());
  const int64_t saving = dependencies.Savings({&scenario, 1})[0];
  const int64_t predicted = recorded - saving;

  const auto output = StandardOutput();
  if (format == TableFormat::kTable) {
    WritePrediction(dependencies.TheGraph(), path, scenario, predicted, *output);
  } else if (format == TableFormat::kCsv) {
    *output << fmt::format("recorded_ns,predicted_ns,saving_ns,inferred_ns\n{},{},{},{}\n",
                           path.Duration(), predicted, saving, path.Inferred());
  } else {
    *output
        << fmt::format(
               R"({{"recorded_ns": {}, "predicted_ns": {}, "saving_ns": {}, "inferred_ns": {}}})",
               path.Duration(), predicted, saving, path.Inferred())
        << '\n';
  }
  output->Finish();
  return 0;
}

}  // namespace gpuprof
