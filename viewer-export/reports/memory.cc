// The peak of each location, who held it, and what was never freed. The processes of a rank share
// its peak on each GPU; ranks have peaks of their own, which are added up.
#include <fmt/core.h>

#include <map>
#include <set>
#include <tuple>
#include <utility>

#include "viewer-export/derive/grouping.h"
#include "viewer-export/model/gpu_id.h"
#include "viewer-export/base/sorter.h"

namespace gpuprof {
namespace {

constexpr size_t kRank = 0;  // An index into RowKey::numbers.

// Until its rank ends, a row's key has the id of its GPU where other reports have a shape.
template <typename Key>
auto& GpuOf(Key& key) {
  return key.shape;
}

struct Usage {
  uint64_t count = 0, allocated = 0, at_peak = 0, live = 0, live_count = 0, own_peak = 0;

  void Merge(const Usage& other) {
    count += other.count;
    allocated += other.allocated;
    at_peak += other.at_peak;
    live += other.live;
    live_count += other.live_count;
    own_peak += other.own_peak;
  }
};

struct Peak {
  uint64_t bytes = 0;
  uint64_t time = 0;
  uint64_t ranks = 0;

  void Merge(const Peak& other) {
    bytes += other.bytes;
    if (other.ranks != 0) time = other.time;  // Shown only if there is one rank.
    ranks += other.ranks;
  }
};

// A change in the bytes that a row holds.
struct Step {
  Allocation::Moment when;
  uint64_t change;  // Modulo 2^64.
  uint32_t pid;
  uint32_t row;

  bool operator<(const Step& other) const {
    return std::tie(when, pid, change) < std::tie(other.when, other.pid, other.change);
  }
};

class MemoryReport : public Report {
 public:
  explicit MemoryReport(const ReportOptions& options)
      : grouping_(options, {{"location", Unit::kText}, {"site", Unit::kCode}}) {}

  void Begin(const TraceContext& trace) override {
    grouping_.Begin(trace);
    pid_ = trace.file.process.pid;
    gpus_ = ProcessGpus(trace);
  }

  void OnAllocation(const Allocation& block) override {
    const uint32_t row = IndexOf(KeyOf(block));
    rank_rows_[row].usage.Merge({.count = block.predates_window ? 0U : 1U,
                                 .allocated = block.predates_window ? 0 : block.bytes,
                                 .live = block.open ? block.bytes : 0,
                                 .live_count = block.open ? 1U : 0U});
    steps_.Add({block.start, block.bytes, pid_, row});
    // Also if it is open: a process that has ended holds nothing while the next one runs.
    steps_.Add({block.end, -block.bytes, pid_, row});
  }

  void EndRank() override {
    TellGpusApart();
    FindPeaks();
    for (const RankRow& row : rank_rows_) rows_[row.key].Merge(row.usage);
    rank_rows_.clear();
    indexes_.clear();
  }

  void Merge(Report& report) override {
    auto& other = static_cast<MemoryReport&>(report);
    std::vector<uint32_t> our_index;
    for (const RankRow& row : std::exchange(other.rank_rows_, {})) {
      rank_rows_[our_index.emplace_back(IndexOf(row.key))].usage.Merge(row.usage);
    }
    other.indexes_.clear();
    other.steps_.Drain([&](Step step) {
      step.row = our_index[step.row];
      steps_.Add(step);
    });
    for (const auto& [key, usage] : std::exchange(other.rows_, {})) rows_[key].Merge(usage);
    for (const auto& [key, peak] : std::exchange(other.peaks_, {})) peaks_[key].Merge(peak);
  }

  void Carry(Archive& archive) override { archive(rows_, peaks_); }

  Table Finish() override {
    Table table{.columns = grouping_.Columns()};
    table.columns.insert(table.columns.end(), {{"count", Unit::kNumber, 2},
                                               {"allocated_bytes", Unit::kBytes, 1},
                                               {"peak_bytes", Unit::kBytes},
                                               {"live_bytes", Unit::kBytes},
                                               {"live_count", Unit::kNumber, 5, true},
                                               {"own_peak_bytes", Unit::kBytes, 4},
                                               {"total_peak_bytes", Unit::kBytes},
                                               {"peak_at_ns", Unit::kNanoseconds, 3, true}});
    for (const auto& [key, usage] : std::exchange(rows_, {})) {
      const Peak& peak = peaks_.at(PeakKeyOf(key));
      Row& row = table.rows.emplace_back();
      grouping_.AppendTo(row, key);
      row.insert(row.end(),
                 {usage.count, usage.allocated, usage.at_peak, usage.live, usage.live_count,
                  usage.own_peak, peak.bytes, peak.ranks == 1 ? Cell(peak.time) : Cell()});
    }
    peaks_.clear();
    return table;
  }

 private:
  struct RankRow {
    RowKey key;
    Usage usage;
  };
  using PeakKey = std::pair<uint64_t, Name>;

  static PeakKey PeakKeyOf(const RowKey& key) { return {key.numbers[kRank], key.own[0]}; }

  RowKey KeyOf(const Allocation& block) {
    const std::optional<uint32_t> device = block.location.Gpu();
    const Gpu* gpu = device ? &gpus_.Of(*device) : nullptr;
    MemoryLocation in_rank = block.location;
    if (gpu != nullptr) in_rank.device = gpu->number_in_rank;
    Name& location = location_names_[in_rank];
    if (location.Empty()) location = Name(in_rank.Text());

    const Call call{.label = block.call, .tid = block.tid, .stack = block.stack};
    Subject subject = block.call != nullptr
                          ? Subject::Of(call)
                          : Subject{.tid = block.tid, .sampled_stack = block.stack};
    subject.device = device;
    subject.size = block.bytes;
    RowKey key = grouping_.KeyOf({location, grouping_.SiteOf(subject)}, subject);
    if (gpu != nullptr) GpuOf(key) = gpu->id;
    return key;
  }

  // Where a rank's processes have one number for several GPUs, each becomes a location of its own.
  void TellGpusApart() {
    std::map<Name, std::set<Name>> gpus;
    for (const RankRow& row : rank_rows_) gpus[row.key.own[0]].insert(GpuOf(row.key));
    for (RankRow& row : rank_rows_) {
      Name& location = row.key.own[0];
      const Name gpu = std::exchange(GpuOf(row.key), {});
      if (gpus.at(location).size() == 1) continue;
      location = Name(fmt::format("{} ({})", location.View(), WithShortUuid(gpu.View())));
    }
  }

  uint32_t IndexOf(const RowKey& key) {
    const auto [found, is_new] = indexes_.try_emplace(key, rank_rows_.size());
    if (is_new) rank_rows_.push_back({key});
    return found->second;
  }

  // To visit every row at each new peak would take quadratic time. A row notes what it held at the
  // latest peak only when it next changes.
  void FindPeaks() {
    struct Location {
      uint64_t held = 0;
      Peak peak;
    };
    struct Holder {
      Location* location;
      uint64_t held = 0, noted_peak = 0;
    };
    std::map<PeakKey, Location> locations;
    std::vector<Holder> holders;
    holders.reserve(rank_rows_.size());
    for (const RankRow& row : rank_rows_) holders.push_back({&locations[PeakKeyOf(row.key)]});

    steps_.Drain([&](const Step& step) {
      Usage& usage = rank_rows_[step.row].usage;
      Holder& holder = holders[step.row];
      auto& [held, peak] = *holder.location;
      if (std::exchange(holder.noted_peak, peak.bytes) != peak.bytes) usage.at_peak = holder.held;
      holder.held += step.change;
      usage.own_peak = std::max(usage.own_peak, holder.held);
      held += step.change;
      if (held > peak.bytes)
        peak = {held, static_cast<uint64_t>(std::max<int64_t>(step.when.time, 0)), 1};
    });
    // Every block has ended, so a row that has not changed since the peak held nothing then.
    for (size_t i = 0; i < holders.size(); ++i) {
      if (holders[i].noted_peak != holders[i].location->peak.bytes) rank_rows_[i].usage.at_peak = 0;
    }
    for (const auto& [key, location] : locations) peaks_[key].Merge(location.peak);
  }

  Grouping grouping_;
  uint32_t pid_ = 0;
  ProcessGpus gpus_;
  std::map<MemoryLocation, Name> location_names_;

  // Of the rank that is being read.
  std::vector<RankRow> rank_rows_;
  std::unordered_map<RowKey, uint32_t, RowKey::Hash> indexes_;
  Sorter<Step> steps_;

  // Of the ranks that have ended.
  std::unordered_map<RowKey, Usage, RowKey::Hash> rows_;
  std::map<PeakKey, Peak> peaks_;
};

}  // namespace

std::unique_ptr<Report> MakeMemoryReport(const ReportOptions& options) {
  return std::make_unique<MemoryReport>(options);
}

}  // namespace gpuprof
