// One page that needs no other file: a script in it draws the data that is written here.

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "viewer-export/export/exporter.h"
#include "viewer-export/export/html/activity_charts.h"
#include "viewer-export/export/html/copy_sizes.h"
#include "viewer-export/export/html/data.h"
#include "viewer-export/export/html/flame_graphs.h"
#include "viewer-export/export/html/latencies.h"
#include "viewer-export/export/html/page.h"
#include "viewer-export/export/html/rank_pairs.h"
#include "viewer-export/export/tables/advice_text.h"

namespace gpuprof {

extern const FormatSpec kHtmlFormat;

namespace html {
namespace {

constexpr size_t kLeastRowLimit = 1000, kMostWarnings = 10000;

SummaryOptions PageOptions(SummaryOptions options) {
  options.tables.histogram = true;
  options.tables.limit = std::max(options.tables.limit, kLeastRowLimit);
  return options;
}

// Reports outside the usual summary, which the page's reader has no traces to ask for.
SummaryOptions FurtherOptions(const SummaryOptions& summary, bool is_unfinished) {
  using enum ReportSpec::Shown;
  SummaryOptions options = PageOptions(summary);
  for (const ReportSpec* spec : AllReports()) {
    if (spec->shown == kOnPage || (spec->shown == kOnPageIfUnfinished && is_unfinished)) {
      options.reports.push_back(spec);
    }
  }
  return options;
}

Passes PassesOfPage(const SummaryOptions& summary) {
  return FurtherOptions(summary, true).NeededPasses() | summary.NeededPasses() |
         Facts::PassesFor([](Facts& facts) {
           const ActivityCharts charts(facts);
           const RankPairs pairs(facts);
           facts.Get<Requests>(Requests::Scope::kServices);
         });
}

class HtmlExporter : public Exporter {
 public:
  HtmlExporter(Facts& facts, const ExportRequest& request)
      : request_(request),
        summary_(facts, PageOptions(request.summary)),
        charts_(facts),
        flame_graphs_(facts),
        copy_sizes_(facts),
        rank_pairs_(facts),
        requests_(facts.Get<Requests>(Requests::Scope::kServices)) {
    if (request.summary.NamesReports()) return;
    const bool shows_end = request.job.reading.window.IsWholeRun() &&
                           std::ranges::any_of(request.traces, &Trace::IsUnfinished);
    further_.emplace(facts, FurtherOptions(request.summary, shows_end));
  }

  void Finish(const Notes& notes) override {
    const std::string data = Data(notes).dump();
    const std::string_view page = PageTemplate();
    const size_t mark = page.rfind(kDataMark);
    const auto output = request_.open(kHtmlFormat, "report.html");
    *output << page.substr(0, mark);
    // Only '<' can end a script element or change how it is parsed, and JSON has it only in
    // strings.
    for (const char letter : data) letter == '<' ? *output << "\\u003c" : *output << letter;
    *output << page.substr(mark + kDataMark.size());
    output->Finish();
  }

 private:
  Json Data(const Notes& notes) {
    SummaryResult result = summary_.Result();
    if (further_) std::ranges::move(further_->Result().tables, std::back_inserter(result.tables));
    const Window window = request_.job.reading.window;
    const auto edge = [](RunTime time, RunTime none) { return time == none ? Json() : Json(time); };
    std::vector<std::string> warnings = notes.Lines();
    const size_t omitted = warnings.size() - std::min(warnings.size(), kMostWarnings);
    warnings.resize(warnings.size() - omitted);
    std::ranges::transform(warnings, warnings.begin(), Text);

    return {{"title", Text(DescribeTraces(request_.traces))},
            {"run", Text(request_.job.run.id)},
            {"worldSize", request_.job.run.world_size},
            {"from", edge(window.from, Window().from)},
            {"to", edge(window.to, Window().to)},
            {"omittedWarnings", omitted},
            {"warnings", warnings},
            {"verdict", VerdictData(result.verdict)},
            {"tables", TableData(result.tables)},
            {"latencies", LatencyGrid(requests_)},
            {"charts", charts_.ToJson()},
            {"flameGraphs", flame_graphs_.ToJson()},
            {"copySizes", copy_sizes_.ToJson()},
            {"rankMatrices", rank_pairs_.ToJson()}};
  }

  Json TableData(std::span<const Table> tables) const {
    Json data = Json::array();
    for (const Table& table : tables) {
      const bool is_empty = table.rows.empty() && table.outline.empty();
      const bool is_dull = is_empty || (table.says_little && !request_.summary.NamesReports());
      // That there are no findings is worth saying.
      if (is_dull && table.form != Table::Form::kFindings) continue;
      data.push_back(ToJson(table, PageOptions(request_.summary).tables.limit));
      if (table.form != Table::Form::kFindings) continue;
      Json& savings = data.back()["savings"] = Json::array();
      for (const Row& row : table.rows) savings.push_back(SavingInWords(row));
      if (table.rows.empty()) data.back()["footnote"] = NoFindingsInWords(table);
    }
    return data;
  }

  Json VerdictData(std::span<const Verdict::Section> verdict) const {
    Json sections = Json::array();
    for (const Verdict::Section& section : verdict) {
      const CallTree& tree = section.topic == Verdict::Topic::kGpu   ? flame_graphs_.Gpu()
                             : section.topic == Verdict::Topic::kCpu ? flame_graphs_.Cpu()
                                                                     : flame_graphs_.Mpi();
      Json costs = Json::array();
      for (const Verdict::Cost& cost : section.costs) {
        const auto [site, share] = cost.is_leaf ? tree.MainSiteOf(cost.code) : CallTree::MainSite();
        costs.push_back({{"time", cost.time},
                         {"what", Text(cost.what)},
                         {"isIdle", cost.is_idle},
                         {"code", Code(cost.code.View())},
                         {"causeWhat", Text(cost.cause_what)},
                         {"causeCode", Code(cost.cause_code.View())},
                         {"site", Code(site.View())},
                         {"siteShare", share}});
      }
      sections.push_back({{"headline", Text(section.headline)},
                          {"whole", section.whole},
                          {"costs", std::move(costs)}});
    }
    return sections;
  }

  const ExportRequest& request_;
  Summary summary_;
  std::optional<Summary> further_;  // Empty if the user chose the reports.
  ActivityCharts charts_;
  FlameGraphs flame_graphs_;
  CopySizes copy_sizes_;
  RankPairs rank_pairs_;
  const Requests& requests_;
};

}  // namespace
}  // namespace html

constexpr FormatSpec kHtmlFormat{
    .name = "html", .needs = html::PassesOfPage, .make = MakeExporter<html::HtmlExporter>};

}  // namespace gpuprof
