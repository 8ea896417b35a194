// One page that needs no other file: a script in it draws the data that is written here.
#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "viewer-export/base/quantities.h"
#include "viewer-export/export/exporter.h"
#include "viewer-export/export/html/activity.h"
#include "viewer-export/export/html/copy_sizes.h"
#include "viewer-export/export/html/flame_graphs.h"
#include "viewer-export/export/html/json.h"
#include "viewer-export/export/html/page.h"

namespace gpuprof {
namespace html {
namespace {

constexpr size_t kLeastRowLimit = 1000, kMostWarnings = 10000, kMpiCosts = 3;

SummaryOptions PageOptions(SummaryOptions options) {
  options.rows.histogram = true;
  options.limit = std::max(options.limit, kLeastRowLimit);
  return options;
}

// Reports outside the default summary, which the page's reader has no traces to ask for.
std::optional<SummaryOptions> FurtherOptions(const ExportJob& job) {
  if (!job.summary.reports.empty()) return std::nullopt;
  const bool is_whole = job.window.from == Window().from && job.window.to == Window().to;
  const bool with_last = is_whole && !PointToLast(job.traces).empty();
  SummaryOptions options = PageOptions(job.summary);
  for (const ReportSpec& spec : AllReports()) {
    if (spec.name == "tree" || (spec.name == "last" && with_last)) options.reports.push_back(&spec);
  }
  return options;
}

std::optional<Verdict::Section> MpiSection(const Table& table) {
  std::map<Name, uint64_t> times;
  uint64_t whole = 0, waiting = 0;
  for (const Row& row : table.rows) {
    times[table.NameAt(row, "name")] += table.NumberAt(row, "total_ns");
    whole += table.NumberAt(row, "total_ns");
    waiting += table.NumberAt(row, "wait_ns");
  }
  if (whole == 0 || table.omitted_rows != 0) return std::nullopt;
  Verdict::Section section{fmt::format("{} {}", table.title, ReadableTime(whole)), whole};
  if (waiting != 0) section.headline += fmt::format(", {} of it waiting", ReadableTime(waiting));
  for (const auto& [name, time] : times) {
    if (time > whole / 100) section.costs.push_back({time, "", name});
  }
  std::ranges::stable_sort(section.costs, std::greater(), &Verdict::Cost::time);
  section.costs.resize(std::min(kMpiCosts, section.costs.size()));
  return section;
}

class HtmlExporter : public Exporter {
 public:
  explicit HtmlExporter(const ExportJob& job)
      : job_(job), summary_(PageOptions(job.summary)), activity_(job.window) {
    if (const auto options = FurtherOptions(job)) further_.emplace(*options);
  }

  std::vector<Observer*> Observers() override {
    std::vector<Observer*> observers = summary_.Observers();
    if (further_) std::ranges::copy(further_->Observers(), std::back_inserter(observers));
    observers.insert(observers.end(), {&activity_, &flame_graphs_, &copy_sizes_});
    return observers;
  }

  void Finish(const Notes& notes) override {
    std::string data;
    const auto json = StringOutput(data);
    WriteData(notes, *json);
    json->Finish();

    const std::string_view page = PageTemplate();
    const size_t mark = page.rfind(kDataMark);
    const auto output = job_.open("report.html");
    *output << page.substr(0, mark);
    // Only '<' can end a script element or change how it is parsed, and JSON has it only in
    // strings.
    for (const char letter : data) letter == '<' ? *output << "\\u003c" : *output << letter;
    *output << page.substr(mark + kDataMark.size());
    output->Finish();
  }

 private:
  bool HasDefaultReports() const { return job_.summary.reports.empty(); }

  void WriteData(const Notes& notes, Output& output) {
    Verdict verdict;
    std::vector<Table> tables = summary_.Finish(&verdict);
    if (further_) std::ranges::move(further_->Finish(), std::back_inserter(tables));
    std::erase_if(tables, [&](const Table& table) {
      const bool is_empty = table.rows.empty() && table.outline.empty();
      return table.name != "advice" && (is_empty || (table.says_little && HasDefaultReports()));
    });

    output << '{';
    WriteHeading(notes, output);
    output << ",\n\"verdict\":";
    WriteVerdict(verdict, tables, output);
    output << ",\n\"tables\":";
    const size_t most_rows = PageOptions(job_.summary).limit;
    WriteArray(tables, output, [&](const Table& table) { WriteTable(table, most_rows, output); });
    output << ",\n\"charts\":";
    activity_.Write(output);
    output << ",\n\"flameGraphs\":";
    flame_graphs_.Write(output);
    output << ",\n\"copySizes\":";
    copy_sizes_.Write(output);
    output << '}';
  }

  void WriteHeading(const Notes& notes, Output& output) const {
    const std::string described = DescribeTraces("", job_.traces);
    const auto edge = [](int64_t time, int64_t none) {
      return time == none ? "null" : std::to_string(time);
    };
    output << "\"title\":" << Text(std::string_view(described).substr(described.find(": ") + 2))
           << ",\"run\":" << Text(job_.run.id) << ",\"worldSize\":" << job_.run.world_size
           << ",\"from\":" << edge(job_.window.from, Window().from)
           << ",\"to\":" << edge(job_.window.to, Window().to);

    std::vector<std::string> warnings = notes.Lines();
    const size_t omitted = warnings.size() - std::min(warnings.size(), kMostWarnings);
    warnings.resize(warnings.size() - omitted);
    output << ",\"omittedWarnings\":" << omitted << ",\"warnings\":";
    WriteArray(warnings, output, [&](const std::string& line) { output << Text(line); });
  }

  void WriteVerdict(const Verdict& verdict, std::span<const Table> tables, Output& output) const {
    std::vector<Verdict::Section> sections = verdict.Sections();
    const auto mpi = std::ranges::find(tables, "mpi", &Table::name);
    if (mpi != tables.end() && HasDefaultReports()) {
      if (auto section = MpiSection(*mpi)) sections.push_back(std::move(*section));
    }
    WriteArray(sections, output, [&](const Verdict::Section& section) {
      output << "{\"headline\":" << Text(section.headline) << ",\"whole\":" << section.whole
             << ",\"costs\":";
      WriteArray(section.costs, output,
                 [&](const Verdict::Cost& cost) { WriteCost(section, cost, output); });
      output << '}';
    });
  }

  void WriteCost(const Verdict::Section& section, const Verdict::Cost& cost, Output& output) const {
    const CallTree* tree = cost.what == "kernel"                 ? &flame_graphs_.Gpu()
                           : section.headline.starts_with("CPU") ? &flame_graphs_.Cpu()
                           : section.headline.starts_with("MPI") ? &flame_graphs_.Mpi()
                                                                 : nullptr;
    const auto [site, share] = tree == nullptr ? CallTree::MainSite() : tree->MainSiteOf(cost.code);
    output << "{\"time\":" << cost.time << ",\"what\":" << Text(cost.what)
           << ",\"code\":" << Code(cost.code.View()) << ",\"site\":" << Code(site.View())
           << fmt::format(",\"siteShare\":{:.4f}}}", share);
  }

  const ExportJob& job_;
  Summary summary_;
  std::optional<Summary> further_;  // Empty if the user chose the reports.
  Activity activity_;
  FlameGraphs flame_graphs_;
  CopySizes copy_sizes_;
};

}  // namespace
}  // namespace html

std::unique_ptr<Exporter> MakeHtmlExporter(const ExportJob& job) {
  return std::make_unique<html::HtmlExporter>(job);
}

}  // namespace gpuprof
