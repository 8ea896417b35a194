#pragma once

#include <concepts>
#include <unordered_map>

#include "viewer-export/base/recent.h"
#include "viewer-export/reports/common/key_columns.h"
#include "viewer-export/reports/common/report.h"
#include "viewer-export/reports/common/stats.h"

namespace gpuprof {

// A report with a `Value` for each row. Value has these members:
//   static std::vector<Column> Columns();
//   void Merge(const Value&);
//   uint64_t Weight() const;  // What `percent` is a share of.
//   void AppendTo(Row&, double percent) const;
// If it is a Stats, or has one named `stats`, its rows can have histograms.
template <typename Value>
class GroupedReport : public Report {
 public:
  GroupedReport(Facts& facts, const RowOptions& options, std::vector<Column> own_columns,
                std::string_view sort_column = "total_ns")
      : grouping_(facts.Get<Grouping>(options)),
        keys_(options, std::move(own_columns)),
        sort_column_(sort_column) {}

  void Merge(Fact& other) override {
    auto& theirs = static_cast<GroupedReport&>(other).values_;
    static_cast<GroupedReport&>(other).recent_.Clear();
    values_.merge(theirs);  // Moves all but the rows that both have.
    for (const auto& [key, value] : theirs) values_[key].Merge(value);
  }

  void Serialise(Archive& archive) override { archive(values_); }

  Table Tabulate(const TableOptions& options) override {
    recent_.Clear();
    const bool with_histograms = options.histogram && kHasStats;
    Table table{.columns = keys_.Columns()};
    for (const Column& column : Value::Columns()) table.columns.push_back(column);
    if (with_histograms) table.columns.push_back({"histogram", Unit::kHistogram});
    uint64_t whole = 0;
    for (const auto& [key, value] : values_) whole += value.Weight();
    for (auto entry = values_.begin(); entry != values_.end();
         entry = options.is_last_use ? values_.erase(entry) : std::next(entry)) {
      // Rows that cannot make the limit go early, so that they are never all held.
      if (table.rows.size() / 4 > options.limit) table.Order(options, sort_column_);
      Row& row = table.rows.emplace_back();
      row.reserve(table.columns.size());
      keys_.AppendTo(row, entry->first);
      entry->second.AppendTo(row, whole == 0 ? 0 : 100.0 * entry->second.Weight() / whole);
      if (with_histograms) {
        row.emplace_back(uint64_t{table.histograms.size()});
        table.histograms.push_back(HistogramOf(entry->second));
      }
    }
    table.Order(options, sort_column_);
    return table;
  }

 protected:
  // The reference stays valid until Merge or Tabulate.
  [[gnu::always_inline]] Value& At(const OwnKey& own, const Subject& subject) {
    const auto find = [&] { return &values_[grouping_.KeyOf(own, subject)]; };
    const Process* process = grouping_.ProcessIfUnsplit();
    if (process == nullptr) return *find();
    return *recent_.Get((own[0].Id() + 3 * own[1].Id()) / 16, {own[0].Id(), own[1].Id(), process},
                        find);
  }
  Value& At(const RowKey& key) { return values_[key]; }
  void EraseIf(auto is_unwanted) {
    recent_.Clear();
    std::erase_if(values_, [&](const auto& row) { return is_unwanted(row.second); });
  }
  Name SiteOf(const Subject& subject) { return grouping_.SiteOf(subject); }
  Name ModuleOf(const StackFrame& frame) const { return grouping_.ModuleOf(frame); }
  const auto& Values() const { return values_; }

 private:
  static constexpr bool kIsStats = std::derived_from<Value, Stats>;
  static constexpr bool kHasStats = kIsStats || requires(Value value) { value.stats.Bins(); };

  static Histogram HistogramOf(const Value& value) {
    if constexpr (kIsStats) {
      return value.Bins();
    } else if constexpr (kHasStats) {
      return value.stats.Bins();
    } else {
      return {};
    }
  }

  Grouping& grouping_;
  KeyColumns keys_;
  std::string_view sort_column_;
  std::unordered_map<RowKey, Value, RowKey::Hash> values_;
  Recent<std::tuple<uint64_t, uint64_t, const Process*>, Value*> recent_;
};

}  // namespace gpuprof
