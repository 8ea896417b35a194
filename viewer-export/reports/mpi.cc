#include "viewer-export/derive/rank_waits.h"
#include "viewer-export/reports/common/grouped_report.h"

namespace gpuprof {
namespace {

struct Calls {
  Stats stats;
  uint64_t bytes = 0, wait = 0, unexplained = 0, polls = 0, open = 0, inferred_wait = 0;

  static std::vector<Column> Columns() {
    return Stats::Columns({Column{"bytes", Unit::kBytes}.Expendable(3),
                           {"wait_ns", Unit::kNanoseconds},
                           Column{"transfer_ns", Unit::kNanoseconds}.Expendable(1),
                           Column{"unexplained_ns", Unit::kNanoseconds}.HiddenIfBlank(),
                           Column{"folded", Unit::kNumber}.Expendable(4).HiddenIfBlank(),
                           Column{"open", Unit::kNumber}.HiddenIfBlank(),
                           Column{"inferred_wait_ns", Unit::kNanoseconds}.HiddenIfBlank()});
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
  MpiReport(Facts& facts, const RowOptions& options)
      : GroupedReport(facts, options, {{"name", Unit::kText}}), waits_(facts.Get<RankWaits>()) {}

  void OnCommunication(const Communication& communication) override {
    const Call& call = communication.call;
    Calls& row = RowOf(call, LaunchStackOf(communication));
    row.stats.Add(call.end - call.Start());
    row.open += call.open;
    for (const Transfer& transfer : communication.transfers) {
      if (call.result == 0) row.bytes += transfer.CountedBytes();
    }
  }

  void OnPolls(const Polls& polls) override {
    Calls& row = RowOf(polls.call);
    const uint64_t before = row.stats.Total();
    row.stats.AddSummed(polls.count, polls.total, polls.shortest, polls.longest);
    row.unexplained += row.stats.Total() - before;
    row.polls += polls.count;
  }

  void End() override {
    waits_.ForEach([&](const CallWait& own) {
      Calls& row = RowOf(own.call, own.launch_stack);
      row.wait += own.wait;
      row.inferred_wait += own.InferredWait();
      row.unexplained += own.Unexplained();
    });
  }

  void AddTo(Verdict& verdict) const override {
    for (const auto& [key, row] : Values()) {
      verdict.AddCost(Verdict::Topic::kCommunication, {"", key.own[0], true}, row.stats.Total());
      verdict.AddWaiting(row.wait);
    }
  }

 private:
  Calls& RowOf(const Call& call, std::optional<StackId> launch_stack = std::nullopt) {
    Subject subject = Subject::Of(call);
    if (call.label->api == format::Api::kNccl)
      subject.launch_stack = launch_stack.value_or(call.stack);
    return At({call.label->name}, subject);
  }

  const RankWaits& waits_;
};

}  // namespace

extern constexpr ReportSpec kMpiReport{"mpi", "MPI and NCCL calls", GetReport<MpiReport>};

}  // namespace gpuprof
