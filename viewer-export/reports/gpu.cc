#include <tuple>
#include <unordered_map>

#include "viewer-export/derive/gpu_lanes.h"
#include "viewer-export/symbols/operation_names.h"
#include "viewer-export/base/sorter.h"

namespace gpuprof {
namespace {

enum class Purpose : uint8_t { kCompute, kCommunication, kTransfer };

Purpose PurposeOf(const Operation& operation) {
  if (IsTransfer(operation)) return Purpose::kTransfer;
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

// Of all the work on a GPU, whichever rank's.
struct WholeGpu {
  uint64_t span, busy, ranks;
};

constexpr Column kWholeGpuColumns[] = {
    {.name = "gpu_span_ns", .unit = Unit::kNanoseconds, .hidden = true},
    {.name = "gpu_busy_ns", .unit = Unit::kNanoseconds, .hidden = true},
    {.name = "gpu_ranks", .unit = Unit::kNumber, .hidden = true}};

struct LaneTimes {
  uint32_t rank;
  Lane lane;
  int64_t start;
  Name uuid;
  WholeGpu shared{};  // All 0 unless other processes use the GPU.
  Coverage busy, kernels, compute, communication, transfers;
  uint64_t unreported = 0, between_captures = 0, others = 0;

  // `all_work` is null unless other processes use the GPU.
  void Add(const Work& work, SharedGpu::Cursor* all_work) {
    const int64_t gap_start = std::clamp(busy.until, start, work.start);
    if (gap_start < work.start) AddGap(gap_start, work, all_work);
    busy.Add(work.start, work.end);
    if (work.purpose == Purpose::kTransfer) return transfers.Add(work.start, work.end);
    kernels.Add(work.start, work.end);
    (work.purpose == Purpose::kCompute ? compute : communication).Add(work.start, work.end);
  }

  void AddGap(int64_t gap_start, const Work& next, SharedGpu::Cursor* all_work) {
    const auto filled = [&](int64_t from, int64_t to) {
      return all_work != nullptr ? all_work->BusyBetween(from, to) : 0;
    };
    between_captures += next.start - gap_start;
    next.captures->ForEachPart(gap_start, next.start, [&](int64_t from, int64_t to) {
      const int64_t doubt = std::clamp(next.in_doubt_from, from, to);
      between_captures -= to - from;
      others += filled(from, to);
      unreported += to - doubt - filled(doubt, to);
    });
  }
};

class GpuReport : public Report {
 public:
  explicit GpuReport(const ReportOptions& options) : options_(options) {}

  void Begin(const TraceContext& trace) override {
    rank_ = trace.file.process.rank;
    pid_ = trace.file.process.pid;
    unreported_ = {};
    gpus_ = ProcessGpus(trace);
    captures_.push_back(trace.captures);
  }

  void OnUnreportedLaunch(const Call& launch) override { unreported_.Add(launch); }

  void OnOperation(const Operation& operation, const Call* launch) override {
    const Gpu& gpu = gpus_.Of(operation.label->device);
    rank_gpus_.try_emplace(gpu.id, gpu);
    work_.Add({Lane::Of(operation, gpu, pid_, options_), PurposeOf(operation),
               unreported_.DoubtBefore(operation, launch), operation.start, operation.end,
               captures_.back().get()});
  }

  void EndRank() override {
    const size_t others = lanes_.size();
    std::unique_ptr<SharedGpu::Cursor> all_work;
    work_.Drain([&](const Work& work) {
      if (lanes_.size() == others || lanes_.back().lane != work.lane) {
        const Gpu& gpu = rank_gpus_.at(work.lane.gpu.id);
        lanes_.push_back({rank_, work.lane, work.start, gpu.uuid});
        all_work.reset();
        if (gpu.shared != nullptr && Lane::IsWholeGpu(options_)) {
          all_work = std::make_unique<SharedGpu::Cursor>(*gpu.shared);
          lanes_.back().shared = {gpu.shared->Span(), gpu.shared->Busy(), gpu.shared->Ranks()};
        }
      }
      lanes_.back().Add(work, all_work.get());
    });
    rank_gpus_.clear();
    captures_.clear();
  }

  void Merge(Report& other) override {
    auto& theirs = static_cast<GpuReport&>(other);
    theirs.work_.Drain([&](const Work& work) { work_.Add(work); });
    lanes_.insert(lanes_.end(), theirs.lanes_.begin(), theirs.lanes_.end());
    theirs.lanes_.clear();
    captures_.insert(captures_.end(), theirs.captures_.begin(), theirs.captures_.end());
    theirs.captures_.clear();
    rank_gpus_.merge(std::exchange(theirs.rank_gpus_, {}));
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
                                   {"percent", Unit::kPercent, 4},
                                   {"others_ns", Unit::kNanoseconds, 0, true},
                                   kUuidColumn,
                                   kGpuIdColumn});
    for (const Column& column : kWholeGpuColumns) columns.push_back(column);
    return columns;
  }

  Row RowOf(const LaneTimes& times) const {
    Row row{uint64_t{times.rank}};
    if (options_.by_process) row.emplace_back(uint64_t{times.lane.process});
    row.emplace_back(uint64_t{times.lane.gpu.number});
    if (options_.by_stream) row.emplace_back(uint64_t{times.lane.stream});
    const uint64_t span = times.busy.until - times.start - times.between_captures;
    const uint64_t busy = times.busy.time;
    const uint64_t compute = times.compute.time, communication = times.communication.time;
    row.insert(row.end(),
               {span, busy, span - busy - times.unreported - times.others, compute, communication,
                compute + communication - times.kernels.time, times.transfers.time,
                times.unreported, span == 0 ? 0 : 100.0 * busy / span, times.others,
                TextCell(times.uuid), times.lane.gpu.id});
    if (Lane::IsWholeGpu(options_)) {
      const WholeGpu whole = times.shared.ranks != 0 ? times.shared : WholeGpu{span, busy, 1};
      row.insert(row.end(), {whole.span, whole.busy, whole.ranks});
    } else {
      row.resize(row.size() + std::size(kWholeGpuColumns));
    }
    return row;
  }

  ReportOptions options_;
  uint32_t rank_ = 0, pid_ = 0;
  UnreportedWork unreported_;
  ProcessGpus gpus_;
  Sorter<Work> work_;  // Of the rank's processes, which may use the same GPUs.
  std::unordered_map<Name, Gpu> rank_gpus_;                // Those of `work_`, by id.
  std::vector<std::shared_ptr<const Captures>> captures_;  // Those that `work_` refers to.
  std::vector<LaneTimes> lanes_;
};

}  // namespace

std::unique_ptr<Report> MakeGpuReport(const ReportOptions& options) {
  return std::make_unique<GpuReport>(options);
}

}  // namespace gpuprof
