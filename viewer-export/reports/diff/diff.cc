#include "viewer-export/reports/diff/diff.h"

#include <algorithm>
#include <cmath>
#include <string>

#include "viewer-export/base/counters.h"
#include "viewer-export/reports/common/stats.h"
#include "viewer-export/reports/diff/match.h"

namespace gpuprof {
namespace {

constexpr double kStandardErrors = 3;
// Starting processes takes this long on a busy machine.
constexpr uint64_t kLeastElapsedNoise = 100'000'000;
// The gate takes a total to be at least the largest one divided by this.
constexpr uint64_t kSmallTotalDivisor = 5;
constexpr size_t kMostCauses = 3;

Measure Once(uint64_t time) { return Measure::OfDurations(1, time, Uint128{time} * time); }

Cell MeanCell(const Measure& measure) {
  return measure.count == 0 ? Cell() : Mean(measure.time, measure.count);
}

Change ElapsedChange(const DiffProfile& before, const DiffProfile& after) {
  if (!before.steps || !after.steps)
    return {Once(before.elapsed), Once(after.elapsed), kLeastElapsedNoise};
  return {before.steps->PerStep(before.steps->count), after.steps->PerStep(after.steps->count), 0};
}

using DiffRows = std::map<DiffKey, DiffCost>;

// One run may have too few numbered ranges for them to be grouped, or other numbers. A row that
// `others` lack is grouped with its family, if they have a row of that which `rows` lack.
DiffRows WithCommonNames(const DiffRows& rows, const DiffRows& others) {
  std::set<Name> own_names, other_names, other_families;
  for (const auto& [key, cost] : rows) own_names.insert(key.name);
  for (const auto& [key, cost] : others) {
    other_names.insert(key.name);
    if (!own_names.contains(key.name)) other_families.insert(WithoutCounter(key.name));
  }
  DiffRows renamed;
  for (const auto& [key, cost] : rows) {
    DiffKey common = key;
    if (!other_names.contains(key.name) && other_families.contains(WithoutCounter(key.name))) {
      common.name = WithoutCounter(key.name);
    }
    renamed[common].Add(cost);
  }
  return renamed;
}

// A function can go unsampled by chance, and a short wait unseen.
bool ComesByChance(size_t kind) { return kind == kDiffCpu || kDiffReports[kind].is_waiting; }

void AddChangeColumns(std::vector<Column>& columns) {
  using enum Unit;
  columns.insert(columns.end(), {{"before_ns", kNanoseconds},
                                 Column{"after_ns", kNanoseconds}.Expendable(1),
                                 {"change_ns", kNanoseconds},
                                 {"change_percent", kPercent},
                                 Column{"noise_ns", kNanoseconds}.Expendable(2),
                                 {"verdict", kText}});
}

}  // namespace

Change::Change(const Measure& from, const Measure& to, uint64_t least_noise)
    : before(from), after(to) {
  const double error = std::sqrt(static_cast<double>(before.variance + after.variance));
  const double estimate = std::max(kStandardErrors * error, kDrift * before.time);
  noise = std::max<uint64_t>(least_noise, std::llround(std::min(estimate, 0x1p62)));
}

Diff::Diff(const DiffProfile& before, const DiffProfile& after)
    : is_by_step_(before.steps && after.steps),
      is_by_request_(is_by_step_ && before.steps_are_requests),
      steps_before_(before.steps && after.steps ? before.steps->count : 1),
      steps_after_(before.steps && after.steps ? after.steps->count : 1),
      elapsed_(ElapsedChange(before, after)),
      before_is_incomplete_(before.is_incomplete),
      after_is_incomplete_(after.is_incomplete) {
  for (size_t kind = 0; kind < kDiffKinds; ++kind) {
    const uint64_t least_noise = LeastNoise(kind);
    const bool names_ranges = kind == kDiffNvtx || kind == kDiffOps || kind == kDiffIdle;
    const DiffRows &rows_a = before.rows[kind], &rows_b = after.rows[kind];
    const DiffRows common_a = names_ranges ? WithCommonNames(rows_a, rows_b) : rows_a;
    const DiffRows common_b = names_ranges ? WithCommonNames(rows_b, rows_a) : rows_b;
    for (const auto [a, b] : MatchRows(common_a, common_b)) {
      const DiffKey& key = (b != nullptr ? b : a)->first;
      const DiffCost from = a != nullptr ? a->second : DiffCost();
      const DiffCost to = b != nullptr ? b->second : DiffCost();
      rows_[kind].push_back(
          {key,
           a != nullptr && a->first != key ? a->first.site.text : Name(),
           {from.shown.PerStep(steps_before_), to.shown.PerStep(steps_after_), least_noise},
           {from.self.PerStep(steps_before_), to.self.PerStep(steps_after_), least_noise},
           MeanCell(from.shown),
           MeanCell(to.shown)});
    }
    std::ranges::stable_sort(rows_[kind], [](const RowChange& a, const RowChange& b) {
      return a.shown.Size() != b.shown.Size() ? a.shown.Size() > b.shown.Size() : a.key < b.key;
    });
  }
}

uint64_t Diff::LeastNoise(size_t kind) const {
  return kDiffReports[kind].least_noise / std::min(steps_before_, steps_after_);
}

Change Diff::Total(DiffKind kind) const {
  Measure before, after;
  for (const RowChange& row : rows_[kind]) {
    before.Add(row.self.before);
    after.Add(row.self.after);
  }
  return {before, after, LeastNoise(kind)};
}

Name Diff::VerdictOn(const Change& change, bool is_by_chance) const {
  const auto is_absent = [](const Measure& side) { return side.count == 0 && side.time == 0; };
  const bool is_new = is_absent(change.before), is_gone = is_absent(change.after);
  // That a timed event happened is a fact.
  if ((is_by_chance || !(is_new || is_gone)) && change.IsNoise()) {
    return Name(change.Size() == 0 ? "same" : "noise");
  }
  const bool grew = is_new || change.Growth() > 0;
  return Doubted(is_new ? "new" : is_gone ? "gone" : grew ? "slower" : "faster", grew);
}

Name Diff::Doubted(const std::string& verdict, bool grew) const {
  const bool may_be_loss = grew ? before_is_incomplete_ : after_is_incomplete_;
  return Name(may_be_loss ? verdict + "?" : verdict);
}

void Diff::AppendChange(Row& row, const Change& change, bool is_by_chance) const {
  const uint64_t before = change.before.time;
  row.insert(row.end(), {before, change.after.time, change.Growth(),
                         before == 0 ? Cell() : 100.0 * change.Growth() / before, change.noise,
                         VerdictOn(change, is_by_chance)});
}

Table Diff::Totals() const {
  Table table{.name = kDiffTotals,
              .title = is_by_request_ ? "Changes in the mean request"
                       : is_by_step_  ? "Changes in the mean step"
                                      : "Changes overall",
              .columns = {{"name", Unit::kText}}};
  AddChangeColumns(table.columns);
  AppendChange(table.rows.emplace_back(Row{Name("elapsed")}), elapsed_, false);
  for (size_t kind = 0; kind < kDiffKinds; ++kind) {
    if (rows_[kind].empty()) continue;
    AppendChange(table.rows.emplace_back(Row{Name(kDiffReports[kind].name)}),
                 Total(static_cast<DiffKind>(kind)), ComesByChance(kind));
  }
  if (!is_by_step_) return table;
  table.columns.push_back(
      Column{is_by_request_ ? "before_requests" : "before_steps", Unit::kNumber}.Hidden());
  table.columns.push_back(
      Column{is_by_request_ ? "after_requests" : "after_steps", Unit::kNumber}.Hidden());
  for (Row& row : table.rows) row.insert(row.end(), {steps_before_, steps_after_});
  return table;
}

Table Diff::Rows(DiffKind kind, size_t limit) const {
  using enum Unit;
  const bool has_site = kind != kDiffNvtx, has_domain = !has_site || kind == kDiffIdle;
  const bool nests = kind == kDiffNvtx || kind == kDiffOps;
  const bool is_sampled = kind == kDiffCpu;
  Table table{.name = kDiffReports[kind].name, .title = kDiffReports[kind].title};
  std::vector<Column>& columns = table.columns;
  if (has_domain) columns.push_back(Column{has_site ? "cause" : "domain", kText}.HiddenIfBlank());
  columns.push_back(
      {kind == kDiffWaits ? "state" : "name", kind == kDiffKernels || is_sampled ? kCode : kText});
  columns.back().hidden_if_blank = kind == kDiffIdle;
  if (has_site) columns.push_back(Column{"site", kSite}.HiddenIfBlank());
  AddChangeColumns(columns);
  if (nests) columns.push_back(Column{"self_change_ns", kNanoseconds}.Expendable(1));
  columns.insert(columns.end(), {Column{"before_count", kNumber}.Expendable(4),
                                 Column{"after_count", kNumber}.Expendable(3)});
  if (!is_sampled) {
    columns.insert(columns.end(), {Column{"before_mean_ns", kNanoseconds}.Expendable(6),
                                   Column{"after_mean_ns", kNanoseconds}.Expendable(5)});
  }
  if (has_site) columns.push_back(Column{"before_site", kCode}.Expendable(7).HiddenIfBlank());

  const std::span shown = std::span(rows_[kind]).first(std::min(limit, rows_[kind].size()));
  table.omitted_rows = rows_[kind].size() - shown.size();
  for (const RowChange& change : shown) {
    const Measure &before = change.shown.before, &after = change.shown.after;
    Row& row = table.rows.emplace_back();
    if (has_domain) row.emplace_back(change.key.domain);
    row.emplace_back(change.key.name);
    if (has_site) row.push_back(TextCell(change.key.site.text));
    AppendChange(row, change.shown, ComesByChance(kind));
    if (nests) row.emplace_back(change.self.Growth());
    row.push_back(is_by_step_ ? Cell(1.0 * before.count / steps_before_) : before.count);
    row.push_back(is_by_step_ ? Cell(1.0 * after.count / steps_after_) : after.count);
    if (!is_sampled) row.insert(row.end(), {change.before_mean, change.after_mean});
    if (has_site) row.push_back(TextCell(change.before_site));
  }
  return table;
}

Table Diff::Percentiles(std::span<const PercentileChange> changes) const {
  using enum Unit;
  Table table{.name = kDiffLatency,
              .title = "Changes in latency",
              .columns = {{"name", kText}, {"percentile", kText}}};
  AddChangeColumns(table.columns);
  table.columns.insert(table.columns.end(), {Column{"before_count", kNumber}.Expendable(4),
                                             Column{"after_count", kNumber}.Expendable(3)});
  for (const PercentileChange& change : changes) {
    const int64_t growth = change.Growth();
    const Name verdict = !change.IsNoise() ? Doubted(growth > 0 ? "slower" : "faster", growth > 0)
                         : change.HasTooFew() ? Name("too few")
                                              : Name(growth == 0 ? "same" : "noise");
    table.rows.push_back({change.range, Name(change.PercentileName()), change.before, change.after,
                          growth, change.before == 0 ? Cell() : 100.0 * growth / change.before,
                          change.noise, verdict, change.before_count, change.after_count});
  }
  return table;
}

std::vector<Excess> Diff::Gate(double limit, bool judges_waiting) const {
  using enum Excess::Outcome;
  const auto is_judged = [&](size_t kind) {
    return judges_waiting || !kDiffReports[kind].is_waiting;
  };
  uint64_t largest = 0;
  for (size_t kind = 0; kind < kDiffKinds; ++kind) {
    if (is_judged(kind))
      largest = std::max(largest, Total(static_cast<DiffKind>(kind)).before.time);
  }
  std::vector<Excess> excesses;
  for (size_t i = 0; i < kDiffKinds; ++i) {
    const auto kind = static_cast<DiffKind>(i);
    const Change total = Total(kind);
    if (!is_judged(kind) || !total.GrewByOver(limit, total.before.time)) continue;
    const uint64_t base = std::max(total.before.time, largest / kSmallTotalDivisor);
    // One erratic row, such as a collective that waits, must not hide the growth of steady ones.
    double steady_growth = 0;
    for (const RowChange& row : rows_[kind]) {
      if (!row.self.IsNoise()) steady_growth += row.self.Growth();
    }
    const bool is_real = !total.IsNoise() || steady_growth > limit * base;
    const bool matters = total.GrewByOver(limit, base);
    excesses.push_back({kind, !matters ? kTooSmall : is_real ? kFails : kWithinNoise});
  }
  return excesses;
}

std::vector<const RowChange*> Diff::Causes(DiffKind kind) const {
  std::vector<const RowChange*> causes;
  for (const RowChange& row : rows_[kind]) {
    if (row.self.Growth() > 0) causes.push_back(&row);
  }
  std::ranges::stable_sort(causes, std::greater(), [](auto* row) { return row->self.Size(); });
  size_t kept = std::min(causes.size(), kMostCauses);
  // A row with under a tenth of the first one's growth would only distract.
  while (kept > 1 && causes[kept - 1]->self.Size() < causes[0]->self.Size() / 10) --kept;
  causes.resize(kept);
  return causes;
}

}  // namespace gpuprof
