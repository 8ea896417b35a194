#include "viewer-export/derive/rank_times.h"
#include "viewer-export/reports/common/report.h"

namespace gpuprof {
namespace {

// The last cell is the stack.
Row RowOf(const RankRow& rank) {
  const RankTotals& totals = *rank.totals;
  const auto if_read = [&](Cell cell) { return totals.is_read ? cell : Cell(); };
  const auto [place, extra] = rank.extra.value_or(std::pair(ActivityPlace(), uint64_t{0}));
  const auto if_placed = [&](Cell cell) { return rank.extra ? cell : Cell(); };
  const bool is_bounded = totals.clock_offset && totals.clock_error < ClockFit::kUnbounded;
  return {NumberCell(rank.rank),
          if_read(totals.cpu),
          if_read(totals.gpu),
          if_read(totals.communication),
          if_read(totals.wait),
          totals.caused_wait,
          if_read(totals.clock_offset.value_or(0)),
          is_bounded ? Cell(totals.clock_error) : Cell(),
          rank.root_wait,
          if_read(totals.unexplained),
          if_read(totals.host),
          if_placed(extra),
          TextCell(place.name),
          if_placed(place.site),
          if_read(totals.inferred_wait),
          rank.useful ? Cell(*rank.useful) : Cell(),
          if_read(totals.doubtful_wait),
          if_placed(place.stack)};
}

class RanksReport : public FactReport {
 public:
  RanksReport(Facts& facts, const RowOptions& options)
      : job_(facts.Need({.clocks = true})),
        with_stack_(options.stack_depth != 0),
        times_(facts.Get<RankTimes>(options.stack_depth)) {}

  Table Tabulate(const TableOptions& options) override {
    Table table{
        .columns = {{"rank", Unit::kNumber},
                    Column{"cpu_ns", Unit::kNanoseconds}.Expendable(3),
                    Column{"gpu_ns", Unit::kNanoseconds}.Expendable(3).HiddenIfBlank(),
                    Column{"comm_ns", Unit::kNanoseconds}.Expendable(2).HiddenIfBlank(),
                    Column{"wait_ns", Unit::kNanoseconds}.HiddenIfBlank(),
                    Column{"caused_wait_ns", Unit::kNanoseconds}.Expendable(1).HiddenIfBlank(),
                    Column{"clock_offset_ns", Unit::kNanoseconds}.Expendable(5).HiddenIfBlank(),
                    Column{"clock_error_ns", Unit::kNanoseconds}.Expendable(4).HiddenIfBlank(),
                    Column{"root_wait_ns", Unit::kNanoseconds}.HiddenIfBlank(),
                    Column{"unexplained_ns", Unit::kNanoseconds}.Expendable(1).HiddenIfBlank(),
                    Column{"host", Unit::kText}.Expendable(6),
                    Column{"extra_ns", Unit::kNanoseconds}.Expendable(1),
                    Column{"name", Unit::kText}.Expendable(2),
                    {"site", Unit::kSite},
                    Column{"inferred_wait_ns", Unit::kNanoseconds}.HiddenIfBlank(),
                    Column{"useful_ns", Unit::kNanoseconds}.Expendable(3).HiddenIfBlank(),
                    Column{"doubtful_wait_ns", Unit::kNanoseconds}.Expendable(2).HiddenIfBlank()}};
    if (with_stack_) table.columns.push_back({"stack", Unit::kCode});
    for (const RankRow& rank : times_.Rows()) {
      table.rows.emplace_back(RowOf(rank)).resize(table.columns.size());
    }
    table.says_little = table.rows.size() < 2;
    table.Order(options, "root_wait_ns");
    return table;
  }

  void AddTo(Verdict& verdict) const override {
    // Each rank starts torch.profiler for itself, in the middle of the program.
    std::map<Rank, CommonTime> starts;
    CommonTime first = CommonTime::kMax;
    for (const Trace& trace : job_.run.traces) {
      if (trace.process.importer != format::Importer::kKineto || !job_.reading.window.IsWholeRun())
        continue;
      const CommonTime start = trace.clock.ToCommon(trace.clock.ToRun(trace.process.started_at));
      starts.emplace(trace.process.rank, start);
      first = std::min(first, start);
    }
    for (const RankRow& rank : times_.Rows()) {
      const auto start = starts.find(rank.rank);
      verdict.AddLateRank(
          {rank.rank, rank.root_wait, start != starts.end() ? start->second - first : 0});
    }
  }

 private:
  const Job& job_;
  bool with_stack_;
  const RankTimes& times_;
};

}  // namespace

extern constexpr ReportSpec kRanksReport{"ranks", "Ranks", GetReport<RanksReport>};

}  // namespace gpuprof
