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
  int64_t time;
  uint32_t rank, pid;
  uint64_t order;  // Within its trace.
  uint32_t device, stream;
  uint64_t depth;

  auto operator<=>(const Change&) const = default;

  // For the columns after the time.
  std::array<uint64_t, 5> Numbers() const { return {rank, device, stream, depth, pid}; }
};

class QueueReport : public SelfOrderingReport {
 public:
  void Begin(const TraceContext& trace) override { process_ = &trace.file.process; }

  void OnOperation(const Operation& operation, const Call* launch) override {
    queue_.Add(operation, launch);
  }

  void End() override {
    uint64_t order = 0;
    queue_.Finish([&](const QueueChange& change) {
      changes_.Add({0, change.time, process_->rank, process_->pid, order++, change.device,
                    change.stream, change.depth});
    });
    count_ += order;
  }

  void Merge(Report& other) override {
    auto& theirs = static_cast<QueueReport&>(other);
    if (count_ < theirs.count_) std::swap(changes_, theirs.changes_);  // Copies the fewer.
    theirs.changes_.Drain([&](const Change& change) { changes_.Add(change); });
    count_ += std::exchange(theirs.count_, 0);
  }

  void Carry(Archive& archive) override {
    archive(count_);
    if (!archive.IsReading()) return changes_.Drain([&](Change change) { archive(change); });
    for (size_t i = 0; i < count_; ++i) {
      Change change{};
      archive(change);
      changes_.Add(change);
    }
  }

  Table FinishInOrder(std::string_view sort_column, size_t most_rows) override {
    Table table{.columns = {std::begin(kColumns), std::end(kColumns)}};
    if (const auto column = table.FindColumn(sort_column)) KeyBy(*column);
    const auto changes =
        std::make_shared<Sorter<Change>>(std::exchange(changes_, Sorter<Change>()));
    changes->Sort();
    const size_t shown = std::min(count_, most_rows);
    table.omitted_rows = std::exchange(count_, 0) - shown;
    table.next_row = [changes, left = shown](Row& row) mutable {
      if (left == 0) return false;
      --left;
      row = {changes->Front()->time};
      for (const uint64_t number : changes->Front()->Numbers()) row.emplace_back(number);
      changes->Pop();
      return true;
    };
    for (Row row; table.rows.size() < kRowsInMemory && table.next_row(row);) {
      table.rows.push_back(row);
    }
    return table;
  }

 private:
  // From large to small, as in every table.
  void KeyBy(size_t column) {
    Sorter<Change> keyed;
    changes_.Drain([&](Change change) {
      change.sort_key =
          -(column == 0 ? change.time : static_cast<int64_t>(change.Numbers()[column - 1]));
      keyed.Add(change);
    });
    changes_ = std::move(keyed);
  }

  const Process* process_ = nullptr;
  LaunchQueue queue_;
  Sorter<Change> changes_;
  size_t count_ = 0;
};

}  // namespace

std::unique_ptr<Report> MakeQueueReport(const ReportOptions& /*options*/) {
  return std::make_unique<QueueReport>();
}

}  // namespace gpuprof
