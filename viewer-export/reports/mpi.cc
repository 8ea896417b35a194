#include "viewer-export/derive/grouping.h"
#include "viewer-export/derive/rank_waits.h"

namespace gpuprof {
namespace {

struct Calls {
  Stats stats;
  uint64_t bytes = 0, wait = 0, unexplained = 0, polls = 0, open = 0, inferred_wait = 0;

  static std::vector<Column> Columns() {
    return Stats::Columns({{"bytes", Unit::kBytes, 3},
                           {"wait_ns", Unit::kNanoseconds},
                           {"transfer_ns", Unit::kNanoseconds, 1},
                           {"unexplained_ns", Unit::kNanoseconds, 0, true},
                           {"folded", Unit::kNumber, 4, true},
                           {"open", Unit::kNumber, 0, true},
                           {"inferred_wait_ns", Unit::kNanoseconds, 0, true}});
  }
  void Merge(const Calls& other) {
    stats.Merge(other.stats);
    bytes += other.bytes;
    wait += other.wait;
    unexplained += other.unexplained;
    polls += other.polls;
    open += other.open;
    inferred_wait += other.inferred_wait;
  }
  uint64_t Weight() const { return stats.Total(); }
  void AppendTo(Row& row, double percent) const {
    stats.AppendTo(row, percent);
    row.insert(row.end(), {bytes, wait, stats.Total() - wait - unexplained, unexplained, polls,
                           open, inferred_wait});
  }
};

class MpiReport : public GroupedReport<Calls> {
 public:
  explicit MpiReport(const ReportOptions& options)
      : GroupedReport(options, {{"name", Unit::kText}}) {}

  void Begin(const TraceContext& trace) override {
    GroupedReport::Begin(trace);
    waits_ = {trace, [this](const Encounter& met) {
                Calls& row = RowOf(met.call, met.launch_stack);
                row.wait += met.wait;
                row.inferred_wait += met.InferredWait();
                row.unexplained += met.Unexplained();
              }};
  }

  void OnCommunication(const Communication& communication) override {
    const Call& call = communication.call;
    Calls& row = RowOf(call, LaunchStackOf(communication));
    row.stats.Add(call.end - call.Start());
    row.open += call.open;
    for (const Transfer& transfer : communication.transfers) {
      if (call.result == 0) row.bytes += transfer.CountedBytes();
    }
    waits_.Add(communication);
  }

  void OnPolls(const Polls& polls) override {
    Calls& row = RowOf(polls.call);
    const uint64_t before = row.stats.Total();
    row.stats.AddSummed(polls.count, polls.total, polls.shortest, polls.longest);
    row.unexplained += row.stats.Total() - before;
    row.polls += polls.count;
  }

  void End() override { waits_.Finish(); }

 private:
  Calls& RowOf(const Call& call, std::optional<StackId> launch_stack = std::nullopt) {
    Subject subject = Subject::Of(call);
    if (call.label->api == format::Api::kNccl)
      subject.launch_stack = launch_stack.value_or(call.stack);
    return At({call.label->name}, subject);
  }

  RankWaits::Subscription waits_;
};

}  // namespace

std::unique_ptr<Report> MakeMpiReport(const ReportOptions& options) {
  return std::make_unique<MpiReport>(options);
}

}  // namespace gpuprof
