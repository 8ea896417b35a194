#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "viewer-export/derive/library_time.h"
#include "viewer-export/reports/common/grouped_report.h"

namespace gpuprof {
namespace {

constexpr std::string_view kNoLibrary = "[own code]", kNoCaller = "[in the background]";

struct LibraryValue {
  uint64_t time = 0, in_pool = 0;
  std::map<Name, uint64_t> sites;

  static std::vector<Column> Columns() {
    return {{"total_ns", Unit::kNanoseconds},
            {"percent", Unit::kPercent},
            Column{"pool_ns", Unit::kNanoseconds}.HiddenIfBlank().Expendable(2),
            {"main_site", Unit::kSite},
            {.name = "main_site_ns",
             .unit = Unit::kNanoseconds,
             .expendable = 1,
             .heading = "at_site"}};
  }
  void Merge(const LibraryValue& other) {
    time += other.time;
    in_pool += other.in_pool;
    for (const auto& [site, its_time] : other.sites) sites[site] += its_time;
  }
  uint64_t Weight() const { return time; }
  void AppendTo(Row& row, double percent) const {
    const auto [site, its_time] =
        *std::ranges::max_element(sites, {}, [](const auto& entry) { return entry.second; });
    row.insert(row.end(), {time, percent, in_pool, site, its_time});
  }
};

// One line of the verdict.
struct VerdictLine {
  ActivityKind activity;
  Name library, code;
  bool is_leaf;  // `code` is a function that ends the stacks, and not a site.

  auto operator<=>(const VerdictLine&) const = default;
};

Verdict::Item ItemOf(const VerdictLine& line) {
  if (line.activity == ActivityKind::kCollecting) return {"collecting garbage"};
  if (line.library.Empty()) return {"", line.code, line.is_leaf};
  const std::string what =
      fmt::format("{} in {}", ActivityName(line.activity), line.library.View());
  if (line.code.Empty()) return {what + "'s own threads"};
  // A stack with no names has only its library for a site.
  if (line.code.View().starts_with("[in ")) return {what};
  return {what + " at", line.code};
}

class LibrariesReport : public GroupedReport<LibraryValue> {
 public:
  LibrariesReport(Facts& facts, const RowOptions& options)
      : GroupedReport(facts, options, {{"library", Unit::kText}, {"activity", Unit::kText}}),
        by_site_(options.by_site),
        grouping_(facts.Get<Grouping>(options)),
        times_(facts.Get<LibraryTime>()) {}

  void Begin(const TraceContext& context) override { stacks_ = &context.stacks; }

  void End() override {
    times_.ForEach([&](const LibraryCost& cost) {
      if (cost.time == 0) return;
      const Name site = cost.has_caller ? cost.site : Name(kNoCaller);
      const bool is_own = cost.library.name.Empty();
      const Name library = !is_own ? cost.library.name
                           : cost.stack && cost.activity != ActivityKind::kImporting
                               ? Name(kNoLibrary)
                               : Name("[other]");
      RowKey key = grouping_.KeyOf({library, Name(ActivityName(cost.activity))},
                                   {.tid = cost.tid, .sampled_stack = cost.stack});
      if (by_site_) key.site = site;
      At(key).Merge({cost.time, cost.is_in_pool ? cost.time : 0, {{site, cost.time}}});
      lines_[LineOf(cost)] += cost.time;
    });
  }

  void Merge(Fact& other) override {
    GroupedReport::Merge(other);
    for (const auto& [line, time] : static_cast<LibrariesReport&>(other).lines_) {
      lines_[line] += time;
    }
  }

  void Serialise(Archive& archive) override {
    GroupedReport::Serialise(archive);
    archive(lines_);
  }

  void AddTo(Verdict& verdict) const override {
    for (const auto& [line, time] : lines_) {
      verdict.AddActivity(line.activity, time);
      if (line.activity == ActivityKind::kImporting) {
        verdict.AddImport(Verdict::Topic::kCpu, line.library, line.code, time);
      } else {
        // A function has one line, though library code that was inlined ends some of its stacks.
        const VerdictLine whole{line.activity, line.library, line.code, false};
        verdict.AddCost(Verdict::Topic::kCpu, ItemOf(lines_.contains(whole) ? whole : line), time);
      }
    }
  }

 private:
  // The user's own time goes by function, and a library's by the line that called it.
  VerdictLine LineOf(const LibraryCost& cost) const {
    VerdictLine line{cost.activity, cost.library.name, cost.has_caller ? cost.site : Name(), false};
    const bool is_own = line.library.Empty() && cost.activity != ActivityKind::kImporting;
    if (!cost.stack || (!is_own && cost.library.kind != CodeLibrary::Kind::kSystem)) return line;
    const Stack frames = stacks_->OfSample(*cost.stack);
    const auto own = std::find_if(frames.rbegin(), frames.rend(),
                                  [](const StackFrame& frame) { return frame.is_user_code; });
    if (own == frames.rend()) return {cost.activity, {}, FunctionName(frames.back()), true};
    if (is_own) return {cost.activity, {}, FunctionName(*own), own == frames.rbegin()};
    // The C library does many things, so the function that was called says more than its name.
    if (own.base()->is_named) line.library = own.base()->function;
    return line;
  }

  bool by_site_;
  Grouping& grouping_;
  const LibraryTime& times_;
  StackNames* stacks_ = nullptr;
  std::map<VerdictLine, uint64_t> lines_;
};

}  // namespace

extern constexpr ReportSpec kLibrariesReport{"libraries", "CPU time by library and activity",
                                             GetReport<LibrariesReport>};

}  // namespace gpuprof
