// Decides which row an event belongs to, for every report alike.
#pragma once

#include <array>
#include <concepts>
#include <cstdint>
#include <optional>
#include <unordered_map>
#include <vector>

#include "viewer-export/derive/process_gpus.h"
#include "viewer-export/reports/common/report.h"
#include "viewer-export/reports/common/stats.h"

namespace gpuprof {

// What is known about an event, for splitting rows by it.
struct Subject {
  std::optional<uint32_t> tid;
  const Operation* operation = nullptr;
  const Call* call = nullptr;            // The event itself, or its launch.
  std::optional<StackId> sampled_stack;  // Of a sample or an operator.
  Name shape;
  std::optional<uint32_t> device;       // Of an event that is not an operation.
  std::optional<uint64_t> size;         // Likewise.
  std::optional<StackId> launch_stack;  // Of a call of NCCL's, or of the graph that replayed it.

  static Subject Of(const Call& call) { return {.tid = call.tid, .call = &call}; }
  static Subject Of(const Operation& operation, const Call* launch) {
    Subject subject = launch == nullptr ? Subject() : Of(*launch);
    subject.operation = &operation;
    return subject;
  }
};

using OwnKey = std::array<Name, 2>;  // A report's one or two key columns.

struct RowKey {
  static constexpr uint64_t kNone = UINT64_MAX;

  OwnKey own;
  Name shape, site, launch_site, stack;
  std::array<uint64_t, 6> numbers;  // Rank, process, thread, device, stream and size.
  Name gpu_id, uuid;                // With the device.

  bool operator==(const RowKey&) const = default;
  struct Hash {
    // Not noexcept, which makes the standard library store hashes instead of repeating them.
    size_t operator()(const RowKey& key) const;
  };
};

class Grouping {
 public:
  Grouping(const ReportOptions& options, std::vector<Column> own_columns);

  void Begin(const TraceContext& trace);
  RowKey KeyOf(OwnKey own, const Subject& subject);
  Name SiteOf(const Subject& subject) { return PlaceOf(subject).site; }

  std::vector<Column> Columns() const;
  void AppendTo(Row& row, const RowKey& key) const;

 protected:
  // Empty unless rows are split by it.
  Name LaunchSiteOf(const Call* launch);

 private:
  struct Place {
    Name site, stack;
  };
  // A graph's node has the place that captured it.
  Place PlaceOf(const Subject& subject);
  // Of a call, or without a label of a sample or an operator.
  Place PlaceOf(const Label* call, StackId id);

  ReportOptions options_;
  std::vector<Column> own_columns_;
  std::array<bool, 6> uses_number_;
  const TraceContext* trace_ = nullptr;
  ProcessGpus gpus_;
  Place no_launch_;
  std::unordered_map<uint64_t, Place> places_;
  std::array<std::optional<std::pair<uint64_t, Place>>, 64> recent_places_;  // Quicker to search.
};

// A report with a `Value` for each row. Value has these members:
//   static std::vector<Column> Columns();
//   void Merge(const Value&);
//   uint64_t Weight() const;  // What `percent` is a share of.
//   void AppendTo(Row&, double percent) const;
// If it is a Stats, or has one named `stats`, its rows can have histograms.
template <typename Value>
class GroupedReport : public Report {
 public:
  GroupedReport(const ReportOptions& options, std::vector<Column> own_columns)
      : grouping_(options, std::move(own_columns)),
        with_histograms_(options.histogram && kHasStats) {}

  void Begin(const TraceContext& trace) override { grouping_.Begin(trace); }

  void Merge(Report& other) override {
    auto& theirs = static_cast<GroupedReport&>(other).values_;
    values_.merge(theirs);  // Moves all but the rows that both have.
    for (const auto& [key, value] : theirs) values_[key].Merge(value);
    theirs.clear();
  }

  void Carry(Archive& archive) override { archive(values_); }

  Table Finish() override {
    Table table{.columns = grouping_.Columns()};
    for (const Column& column : Value::Columns()) table.columns.push_back(column);
    if (with_histograms_) table.columns.push_back({"histogram", Unit::kHistogram});
    uint64_t whole = 0;
    for (const auto& [key, value] : values_) whole += value.Weight();
    for (auto entry = values_.begin(); entry != values_.end(); entry = values_.erase(entry)) {
      Row& row = table.rows.emplace_back();
      row.reserve(table.columns.size());
      grouping_.AppendTo(row, entry->first);
      entry->second.AppendTo(row, whole == 0 ? 0 : 100.0 * entry->second.Weight() / whole);
      if (with_histograms_) {
        row.emplace_back(uint64_t{table.histograms.size()});
        table.histograms.push_back(HistogramOf(entry->second));
      }
    }
    return table;
  }

 protected:
  // The reference stays valid until Merge or Finish.
  Value& At(OwnKey own, const Subject& subject) { return values_[grouping_.KeyOf(own, subject)]; }
  Name SiteOf(const Subject& subject) { return grouping_.SiteOf(subject); }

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

  Grouping grouping_;
  bool with_histograms_;
  std::unordered_map<RowKey, Value, RowKey::Hash> values_;
};

}  // namespace gpuprof
