#include "viewer-export/derive/gpu_coverage.h"
#include "viewer-export/derive/step_times.h"
#include "viewer-export/reports/common/report.h"

namespace gpuprof {
namespace {

class GpuReport : public Report {
 public:
  GpuReport(Facts& facts, const RowOptions& options)
      : scope_(GpuScope::OfRows(options)),
        coverage_(facts.Get<GpuCoverage>(scope_)),
        steps_(options.by_step ? &facts.Get<StepTimes>() : nullptr) {}

  void EndRank() override {
    if (steps_ == nullptr) return;
    coverage_.ForEachStretch(
        [&](Rank rank, const GpuLane& lane, GpuState state, RunTime from, RunTime to) {
          steps_->SplitOnGpu(from, to, [&](uint64_t step, RunTime start, RunTime end) {
            by_step_[{rank, lane}][step][Raw(state)] += end - start;
          });
        });
  }

  void Merge(Fact& other) override { by_step_.merge(static_cast<GpuReport&>(other).by_step_); }
  void Serialise(Archive& archive) override { archive(by_step_); }

  Table Tabulate(const TableOptions& options) override {
    Table table{.columns = Columns()};
    for (LaneTimes& lane : coverage_.Lanes()) {
      if (steps_ == nullptr) table.rows.push_back(RowOf(lane));
      for (const auto& [step, times] : by_step_[{lane.rank, lane.lane}]) {
        lane.times = times;
        Row& row = table.rows.emplace_back(RowOf(lane));
        row.insert(row.begin(), step == StepTimes::kNoStep ? Cell() : step);
      }
    }
    if (steps_ != nullptr) table.columns.insert(table.columns.begin(), {"step", Unit::kNumber});
    table.Order(options);
    return table;
  }

  void AddTo(Verdict& verdict) const override {
    for (const LaneTimes& lane : coverage_.Lanes()) verdict.AddLane(lane, scope_);
  }

 private:
  std::vector<Column> Columns() const {
    std::vector<Column> columns{kRankColumn};
    if (scope_.by_process) columns.push_back(kProcessColumn);
    columns.push_back(kDeviceColumn);
    if (scope_.by_stream) columns.push_back({"stream", Unit::kNumber});
    columns.insert(columns.end(),
                   {{"span_ns", Unit::kNanoseconds},
                    {"busy_ns", Unit::kNanoseconds},
                    {"idle_ns", Unit::kNanoseconds},
                    Column{"compute_ns", Unit::kNanoseconds}.Expendable(1),
                    Column{"comm_ns", Unit::kNanoseconds}.Expendable(1).HiddenIfBlank(),
                    Column{"overlap_ns", Unit::kNanoseconds}.Expendable(2).HiddenIfBlank(),
                    Column{"copy_ns", Unit::kNanoseconds}.Expendable(3).HiddenIfBlank(),
                    Column{"unreported_ns", Unit::kNanoseconds}.HiddenIfBlank(),
                    Column{"percent", Unit::kPercent}.Expendable(4),
                    Column{"others_ns", Unit::kNanoseconds}.HiddenIfBlank(),
                    kUuidColumn,
                    kGpuIdColumn,
                    Column{"gpu_span_ns", Unit::kNanoseconds}.Hidden(),
                    Column{"gpu_busy_ns", Unit::kNanoseconds}.Hidden(),
                    Column{"gpu_ranks", Unit::kNumber}.Hidden(),
                    Column{"exposed_comm_ns", Unit::kNanoseconds}.Expendable(1).HiddenIfBlank()});
    return columns;
  }

  Row RowOf(const LaneTimes& times) const {
    using enum GpuState;
    Row row{NumberCell(times.rank)};
    if (scope_.by_process) row.push_back(NumberCell(times.lane.process));
    row.push_back(NumberCell(times.lane.gpu.number));
    if (scope_.by_stream) row.push_back(NumberCell(times.lane.stream));
    const uint64_t span = times.Span(), busy = times.In(kBusy);
    const uint64_t overlap = times.In(kCompute) + times.In(kCommunication) - times.In(kKernel);
    row.insert(row.end(),
               {span, busy, times.In(kIdle), times.In(kCompute), times.In(kCommunication), overlap,
                times.In(kCopy), times.In(kUnreported), span == 0 ? 0 : 100.0 * busy / span,
                times.In(kOtherRanks), TextCell(times.uuid), times.lane.gpu.id});
    if (scope_.with_other_processes && steps_ == nullptr) {
      const LaneTimes::WholeGpu whole = times.OfWholeGpu();
      row.insert(row.end(), {whole.span, whole.busy, whole.ranks});
    } else {
      row.resize(row.size() + 3);
    }
    row.emplace_back(times.ExposedCommunication());
    return row;
  }

  GpuScope scope_;
  const GpuCoverage& coverage_;
  const StepTimes* steps_;  // Null unless rows are split by step.
  std::map<std::pair<Rank, GpuLane>, std::map<uint64_t, decltype(LaneTimes::times)>> by_step_;
};

}  // namespace

extern constexpr ReportSpec kGpuReport{"gpu", "GPU activity", GetReport<GpuReport>};

}  // namespace gpuprof
