// The peak of each location, who held it, and what was never freed. The processes of a rank share
// its peak on each GPU; ranks have peaks of their own, which are added up.
//
// A process holds nothing once its trace has ended. A window has the peak within it, which counts
// what was allocated earlier and is still held, although `count` and `allocated_bytes` do not.
// Splits change no location's peak. Memory from a pool is charged to the calling thread's device.
// The end of a context frees its memory, except what came from a pool or from cuMemCreate.
#include <fmt/core.h>

#include <map>
#include <set>
#include <tuple>
#include <utility>

#include "viewer-export/base/sorter.h"
#include "viewer-export/model/gpu_id.h"
#include "viewer-export/reports/common/key_columns.h"
#include "viewer-export/reports/common/report.h"

namespace gpuprof {
namespace {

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
struct Change {
  Allocation::Moment when;
  uint64_t bytes;  // Modulo 2^64.
  Pid pid;
  uint32_t row;

  bool operator<(const Change& other) const {
    return std::tie(when, pid, bytes) < std::tie(other.when, other.pid, other.bytes);
  }
};

class MemoryReport : public Report {
 public:
  MemoryReport(Facts& facts, const RowOptions& options)
      : grouping_(facts.Get<Grouping>(options.WithoutSite())),
        gpus_(facts.Get<GpuIds>()),
        keys_(options.WithoutSite(), {{"location", Unit::kText}, {"site", Unit::kSite}}) {
    facts.Need({.clocks = true});  // For the time of a peak.
  }

  void Begin(const TraceContext& context) override { pid_ = context.trace.process.pid; }

  void OnAllocation(const Allocation& block) override {
    const uint32_t row = IndexOf(KeyOf(block));
    rank_rows_[row].usage.Merge({.count = block.predates_window ? 0U : 1U,
                                 .allocated = block.predates_window ? 0 : block.bytes,
                                 .live = block.open ? block.bytes : 0,
                                 .live_count = block.open ? 1U : 0U});
    changes_.Add({block.start, block.bytes, pid_, row});
    // Also if it is open: a process that has ended holds nothing while the next one runs.
    changes_.Add({block.end, -block.bytes, pid_, row});
  }

  void EndRank() override {
    TellGpusApart();
    FindPeaks();
    for (const RankRow& row : rank_rows_) rows_[row.key.row].Merge(row.usage);
    rank_rows_.clear();
    indexes_.clear();
  }

  void Merge(Fact& report) override {
    auto& other = static_cast<MemoryReport&>(report);
    std::vector<uint32_t> our_index;
    for (const RankRow& row : std::exchange(other.rank_rows_, {})) {
      rank_rows_[our_index.emplace_back(IndexOf(row.key))].usage.Merge(row.usage);
    }
    other.indexes_.clear();
    other.changes_.Drain([&](Change change) {
      change.row = our_index[change.row];
      changes_.Add(change);
    });
    for (const auto& [key, usage] : std::exchange(other.rows_, {})) rows_[key].Merge(usage);
    for (const auto& [key, peak] : std::exchange(other.peaks_, {})) peaks_[key].Merge(peak);
  }

  void Serialise(Archive& archive) override { archive(rows_, peaks_); }

  Table Tabulate(const TableOptions& options) override {
    Table table{.columns = keys_.Columns()};
    table.columns.insert(table.columns.end(),
                         {Column{"count", Unit::kNumber}.Expendable(2),
                          Column{"allocated_bytes", Unit::kBytes}.Expendable(1),
                          {"peak_bytes", Unit::kBytes},
                          {"live_bytes", Unit::kBytes},
                          Column{"live_count", Unit::kNumber}.Expendable(5).HiddenIfBlank(),
                          Column{"own_peak_bytes", Unit::kBytes}.Expendable(4),
                          {"total_peak_bytes", Unit::kBytes},
                          Column{"peak_at_ns", Unit::kNanoseconds}.Expendable(3).HiddenIfBlank()});
    for (const auto& [key, usage] : rows_) {
      const Peak& peak = peaks_.at(PeakKeyOf(key));
      Row& row = table.rows.emplace_back();
      keys_.AppendTo(row, key);
      row.insert(row.end(),
                 {usage.count, usage.allocated, usage.at_peak, usage.live, usage.live_count,
                  usage.own_peak, peak.bytes, peak.ranks == 1 ? Cell(peak.time) : Cell()});
    }
    table.Order(options, "peak_bytes");
    return table;
  }

 private:
  // Until its rank ends, a row is also kept apart by its GPU.
  struct RankKey {
    RowKey row;
    Name gpu_id;

    bool operator==(const RankKey&) const = default;
    struct Hash {
      size_t operator()(const RankKey& key) const {
        return RowKey::Hash()(key.row) + key.gpu_id.Id();
      }
    };
  };
  struct RankRow {
    RankKey key;
    Usage usage;
  };
  using PeakKey = std::pair<uint64_t, Name>;

  static PeakKey PeakKeyOf(const RowKey& key) { return {key.numbers[RowKey::kRank], key.own[0]}; }

  RankKey KeyOf(const Allocation& block) {
    const std::optional<DeviceId> device = block.location.Gpu();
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
    subject.time = block.predates_window ? RunTime::kMin : block.start.time;
    return {grouping_.KeyOf({location, grouping_.SiteOf(subject)}, subject),
            gpu != nullptr ? gpu->id : Name()};
  }

  // Where a rank's processes have one number for several GPUs, each becomes a location of its own.
  void TellGpusApart() {
    std::map<Name, std::set<Name>> gpus;
    for (const RankRow& row : rank_rows_) gpus[row.key.row.own[0]].insert(row.key.gpu_id);
    for (RankRow& row : rank_rows_) {
      Name& location = row.key.row.own[0];
      if (gpus.at(location).size() == 1) continue;
      location =
          Name(fmt::format("{} ({})", location.View(), WithShortUuid(row.key.gpu_id.View())));
    }
  }

  uint32_t IndexOf(const RankKey& key) {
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
    for (const RankRow& row : rank_rows_) holders.push_back({&locations[PeakKeyOf(row.key.row)]});

    changes_.Drain([&](const Change& change) {
      Usage& usage = rank_rows_[change.row].usage;
      Holder& holder = holders[change.row];
      auto& [held, peak] = *holder.location;
      if (std::exchange(holder.noted_peak, peak.bytes) != peak.bytes) usage.at_peak = holder.held;
      holder.held += change.bytes;
      usage.own_peak = std::max(usage.own_peak, holder.held);
      held += change.bytes;
      if (held > peak.bytes)
        peak = {held, static_cast<uint64_t>(std::max<int64_t>(Raw(change.when.time), 0)), 1};
    });
    // Every block has ended, so a row that has not changed since the peak held nothing then.
    for (size_t i = 0; i < holders.size(); ++i) {
      if (holders[i].noted_peak != holders[i].location->peak.bytes) rank_rows_[i].usage.at_peak = 0;
    }
    for (const auto& [key, location] : locations) peaks_[key].Merge(location.peak);
  }

  Grouping& grouping_;
  GpuIds& gpus_;
  KeyColumns keys_;
  Pid pid_{};
  std::map<MemoryLocation, Name> location_names_;

  // Of the rank that is being read.
  std::vector<RankRow> rank_rows_;
  std::unordered_map<RankKey, uint32_t, RankKey::Hash> indexes_;
  Sorter<Change> changes_;

  // Of the ranks that have ended.
  std::unordered_map<RowKey, Usage, RowKey::Hash> rows_;
  std::map<PeakKey, Peak> peaks_;
};

}  // namespace

extern constexpr ReportSpec kMemoryReport{"memory", "Memory by allocating site",
                                          GetReport<MemoryReport>};

}  // namespace gpuprof
