#include <tuple>

#include "viewer-export/analysis/gpu_lanes.h"
#include "viewer-export/read/operation_names.h"
#include "viewer-export/read/sorter.h"

namespace gpuprof {
namespace {

enum class Purpose : uint8_t { kCompute, kCommunication, kTransfer };

Purpose PurposeOf(const Operation& operation) {
  if (operation.kind != format::Kind::kKernel) return Purpose::kTransfer;
  return IsCommunication(operation) ? Purpose::kCommunication : Purpose::kCompute;
}

struct Work {
  Lane lane;
  Purpose purpose;
  int64_t in_doubt_from, start, end;
  const Captures* captures;

  bool operator<(const Work& other) const {
    return std::tie(lane, start, in_doubt_from) <
           std::tie(other.lane, other.start, other.in_doubt_from);
  }
};

struct LaneTimes {
  uint32_t rank;
  Lane lane;
  int64_t start;
  Coverage busy, kernels, compute, communication, transfers;
  uint64_t unreported = 0, between_captures = 0;

  void Add(const Work& work) {
    const int64_t gap_start = std::clamp(busy.until, start, work.start);
    const Captures& captures = *work.captures;
    unreported += captures.RecordedBetween(std::max(work.in_doubt_from, gap_start), work.start);
    between_captures += work.start - gap_start - captures.RecordedBetween(gap_start, work.start);
    busy.Add(work.start, work.end);
    if (work.purpose == Purpose::kTransfer) return transfers.Add(work.start, work.end);
    kernels.Add(work.start, work.end);
    (work.purpose == Purpose::kCompute ? compute : communication).Add(work.start, work.end);
  }
};

class GpuReport : public Report {
 public:
  explicit GpuReport(const ReportOptions& options) : options_(options) {}

  void Begin(const TraceContext& trace) override {
    rank_ = trace.file.process.rank;
    pid_ = trace.file.process.pid;
    unreported_ = {};
    captures_.push_back(trace.captures);
  }

  void OnUnreportedLaunch(const Call& launch) override { unreported_.Add(launch); }

  void OnOperation(const Operation& operation, const Call* launch) override {
    work_.Add({Lane::Of(operation, pid_, options_), PurposeOf(operation),
               unreported_.DoubtBefore(operation, launch), operation.start, operation.end,
               captures_.back().get()});
  }

  void EndRank() override {
    const size_t others = lanes_.size();
    work_.Drain([&](const Work& work) {
      if (lanes_.size() == others || lanes_.back().lane != work.lane) {
        lanes_.push_back({rank_, work.lane, work.start});
      }
      lanes_.back().Add(work);
    });
    captures_.clear();
  }

  void Merge(Report& other) override {
    auto& theirs = static_cast<GpuReport&>(other);
    theirs.work_.Drain([&](const Work& work) { work_.Add(work); });
    lanes_.insert(lanes_.end(), theirs.lanes_.begin(), theirs.lanes_.end());
    theirs.lanes_.clear();
    captures_.insert(captures_.end(), theirs.captures_.begin(), theirs.captures_.end());
    theirs.captures_.clear();
  }

  void Carry(Archive& archive) override { archive(lanes_); }

  Table Finish() override {
    std::ranges::sort(lanes_, {}, [](const LaneTimes& t) { return std::tie(t.rank, t.lane); });
    Table table{.columns = Columns()};
    for (const LaneTimes& times : std::exchange(lanes_, {})) table.rows.push_back(RowOf(times));
    return table;
  }

 private:
  std::vector<Column> Columns() const {
    std::vector<Column> columns{{"rank", Unit::kNumber}};
    if (options_.by_process) columns.push_back({"process", Unit::kNumber});
    columns.push_back({"device", Unit::kNumber});
    if (options_.by_stream) columns.push_back({"stream", Unit::kNumber});
    columns.insert(columns.end(), {{"span_ns", Unit::kNanoseconds},
                                   {"busy_ns", Unit::kNanoseconds},
                                   {"idle_ns", Unit::kNanoseconds},
                                   {"compute_ns", Unit::kNanoseconds, 1},
                                   {"comm_ns", Unit::kNanoseconds, 1, true},
                                   {"overlap_ns", Unit::kNanoseconds, 2, true},
                                   {"copy_ns", Unit::kNanoseconds, 3, true},
                                   {"unreported_ns", Unit::kNanoseconds, 0, true},
                                   {"percent", Unit::kPercent, 4}});
    return columns;
  }

  Row RowOf(const LaneTimes& times) const {
    Row row{uint64_t{times.rank}};
    if (options_.by_process) row.emplace_back(uint64_t{times.lane.process});
    row.emplace_back(uint64_t{times.lane.device});
    if (options_.by_stream) row.emplace_back(uint64_t{times.lane.stream});
    const uint64_t span = times.busy.until - times.start - times.between_captures;
    const uint64_t busy = times.busy.time;
    const uint64_t compute = times.compute.time, communication = times.communication.time;
    row.insert(row.end(), {span, busy, span - busy - times.unreported, compute, communication,
                           compute + communication - times.kernels.time, times.transfers.time,
                           times.unreported, span == 0 ? 0 : 100.0 * busy / span});
    return row;
  }

  ReportOptions options_;
  uint32_t rank_ = 0, pid_ = 0;
  UnreportedWork unreported_;
  Sorter<Work> work_;  // Of the rank's processes, which share its devices.
  std::vector<std::shared_ptr<const Captures>> captures_;  // Those that `work_` refers to.
  std::vector<LaneTimes> lanes_;
};

}  // namespace

std::unique_ptr<Report> MakeGpuReport(const ReportOptions& options) {
  return std::make_unique<GpuReport>(options);
}

}  // namespace gpuprof
