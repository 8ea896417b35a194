#include <array>
#include <memory>
#include <utility>

#include "viewer-export/derive/launch_queue.h"
#include "viewer-export/reports/common/report.h"

namespace gpuprof {
namespace {

constexpr Column kColumns[] = {{"time_ns", Unit::kInstant}, {"rank", Unit::kNumber},
                               {"device", Unit::kNumber},   {"stream", Unit::kNumber},
                               {"depth", Unit::kNumber},    {"process", Unit::kNumber}};
constexpr size_t kRowsInMemory = 10'000;

struct Change {
  int64_t sort_key;  // 0 in the order of time.
  CommonTime time;
  Rank rank;
  Pid pid;
  uint64_t order;  // Within its trace.
  DeviceId device;
  StreamId stream;
  uint64_t depth;

  auto operator<=>(const Change&) const = default;

  // For the columns after the time.
  std::array<uint64_t, 5> Numbers() const {
    return {Raw(rank), Raw(device), Raw(stream), depth, Raw(pid)};
  }
};

class QueueReport : public Report {
 public:
  QueueReport(Facts& facts, const RowOptions& /*options*/) : queue_(facts.Get<LaunchQueue>()) {
    facts.Need({.clocks = true});
  }

  void Begin(const TraceContext& context) override {
    trace_ = &context.trace;
    queue_.Demand();
  }

  void End() override {
    uint64_t order = 0;
    queue_.ForEachChange([&](const QueueChange& change) {
      changes_.Add({0, trace_->clock.ToCommon(change.time), trace_->process.rank,
                    trace_->process.pid, order++, change.device, change.stream, change.depth});
    });
    count_ += order;
  }

  void Merge(Fact& other) override {
    auto& theirs = static_cast<QueueReport&>(other);
    if (count_ < theirs.count_) std::swap(changes_, theirs.changes_);  // Copies the fewer.
    theirs.changes_.Drain([&](const Change& change) { changes_.Add(change); });
    count_ += std::exchange(theirs.count_, 0);
  }

  void Serialise(Archive& archive) override {
    archive(count_);
    if (!archive.IsReading()) return changes_.Drain([&](Change change) { archive(change); });
    for (size_t i = 0; i < count_; ++i) {
      Change change{};
      archive(change);
      changes_.Add(change);
    }
  }

  Table Tabulate(const TableOptions& options) override {
    Table table{.columns = {std::begin(kColumns), std::end(kColumns)}};
    if (!by_time_) {
      by_time_ = std::make_shared<Sorter<Change>>(std::move(changes_));
      by_time_->Sort();
    }
    const auto column = table.FindColumn(options.sort_column);
    const std::shared_ptr<const Sorter<Change>> changes = column ? SortedBy(*column) : by_time_;
    const size_t shown = std::min(count_, options.limit);
    table.omitted_rows = count_ - shown;
    // The table may outlive the report, so it keeps what it reads alive.
    const auto reader = std::make_shared<Sorter<Change>::Reader>(*changes);
    table.next_row = [changes, reader, left = shown](Row& row) mutable {
      if (left == 0) return false;
      --left;
      row = {NumberCell(reader->Front()->time)};
      for (const uint64_t number : reader->Front()->Numbers()) row.emplace_back(number);
      reader->Pop();
      return true;
    };
    for (Row row; table.rows.size() < kRowsInMemory && table.next_row(row);) {
      table.rows.push_back(row);
    }
    return table;
  }

 private:
  // From large to small, as in every table.
  std::shared_ptr<Sorter<Change>> SortedBy(size_t column) const {
    auto keyed = std::make_shared<Sorter<Change>>();
    by_time_->ForEach([&](Change change) {
      change.sort_key =
          -(column == 0 ? Raw(change.time) : static_cast<int64_t>(change.Numbers()[column - 1]));
      keyed->Add(change);
    });
    keyed->Sort();
    return keyed;
  }

  const Trace* trace_ = nullptr;
  LaunchQueue& queue_;
  Sorter<Change> changes_;
  std::shared_ptr<Sorter<Change>> by_time_;  // The same, from the first table on.
  size_t count_ = 0;
};

}  // namespace

extern constexpr ReportSpec kQueueReport{"queue", "Launch queue depth", GetReport<QueueReport>,
                                         ReportSpec::Shown::kNever};

}  // namespace gpuprof
