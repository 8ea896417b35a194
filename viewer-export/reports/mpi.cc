#include "viewer-export/derive/rank_waits.h"
#include "viewer-export/model/mpi_calls.h"
#include "viewer-export/reports/common/grouped_report.h"

namespace gpuprof {
namespace {

struct Calls {
  Stats stats;
  uint64_t bytes = 0, transfers = 0, wait = 0, unexplained = 0, startup = 0, between_polls = 0;
  uint64_t polls = 0, open = 0, inferred_wait = 0;
  uint64_t file_bytes = 0;  // That were read or written within the calls.
  // Waiting that has come from the rows of calls with several peers, sizes or communicators, less
  // what has gone from this one. Modulo 2^64.
  uint64_t moved = 0;

  static std::vector<Column> Columns() {
    return Stats::Columns(
        {Column{"bytes", Unit::kBytes}.Expendable(3),
         {"wait_ns", Unit::kNanoseconds},
         Column{"transfer_ns", Unit::kNanoseconds}.Expendable(1),
         Column{"unexplained_ns", Unit::kNanoseconds}.HiddenIfBlank(),
         Column{"folded", Unit::kNumber}.Expendable(4).HiddenIfBlank(),
         Column{"open", Unit::kNumber}.HiddenIfBlank(),
         Column{"inferred_wait_ns", Unit::kNanoseconds}.HiddenIfBlank(),
         Column{"startup_ns", Unit::kNanoseconds}.Expendable(5).HiddenIfBlank(),
         Column{"between_polls_ns", Unit::kNanoseconds}.Expendable(5).HiddenIfBlank(),
         {.name = "gb_per_s", .unit = Unit::kRate, .expendable = 1, .heading = "GB/s"},
         Column{"transfers", Unit::kNumber}.Expendable(3).Hidden()});
  }
  void Merge(const Calls& other) {
    stats.Merge(other.stats);
    for (const auto sum : {&Calls::bytes, &Calls::transfers, &Calls::wait, &Calls::unexplained,
                           &Calls::startup, &Calls::between_polls, &Calls::polls, &Calls::open,
                           &Calls::inferred_wait, &Calls::file_bytes, &Calls::moved}) {
      this->*sum += other.*sum;
    }
  }
  uint64_t Weight() const { return stats.Total() + between_polls + moved; }
  void AppendTo(Row& row, double percent) const {
    const uint64_t total = Weight();
    const size_t total_column = row.size() + 1;
    stats.AppendTo(row, percent);
    row[total_column] = total;
    const Cell rate =
        file_bytes != 0 && total != 0 ? Cell(static_cast<double>(file_bytes) / total) : Cell();
    row.insert(row.end(), {bytes, wait, total - wait - unexplained - startup, unexplained, polls,
                           open, inferred_wait, startup, between_polls, rate, transfers});
  }
};

class MpiReport : public GroupedReport<Calls> {
 public:
  MpiReport(Facts& facts, const RowOptions& options)
      : GroupedReport(facts, options, {{"name", Unit::kText}}),
        splits_{options.by_peer, options.by_size, options.by_communicator},
        waits_(facts.Get<RankWaits>()) {
    waits_.KeepKeys(splits_);
  }

  void OnCommunication(const Communication& communication) override {
    const Call& call = communication.call;
    const std::optional<StackId>& launch_stack = LaunchStackOf(communication);
    const TransferKey key =
        splits_.Any() ? TransferKey::Of(communication.transfers, splits_) : TransferKey();
    Calls& row = RowOf(call, key, launch_stack);
    row.stats.Add(call.end - call.Start());
    row.open += call.open;
    if (mpi::StartsOrStops(call.label->name)) row.startup += call.end - call.Start();
    for (const Transfer& transfer : communication.transfers) {
      if (call.result != 0 || !MovesData(call, transfer)) continue;
      Calls& own =
          splits_.Any() ? RowOf(call, TransferKey::Of(transfer, splits_), launch_stack) : row;
      own.bytes += transfer.bytes;
      ++own.transfers;
      if (transfer.IsFileAccess() && transfer.label->blocking) own.file_bytes += transfer.bytes;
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
    waits_.ForEach([&](const CallWait& own) { AddWait(own); },
                   [&](const CallWait& own, const PolledWait& polled) {
                     Calls& row = RowOf(polled.polls);
                     const uint64_t inside = std::min(polled.inside, row.unexplained);
                     row.unexplained -= inside;
                     row.moved -= inside;
                     Calls& awaited = RowOf(polled.polls, waits_.KeyAt(own.awaited_key));
                     awaited.moved += inside;
                     awaited.between_polls += polled.between;
                     awaited.wait += inside + polled.between;
                   });
  }

  void AddTo(Verdict& verdict) const override {
    for (const auto& [key, row] : Values()) {
      if (row.Weight() == row.startup) continue;
      verdict.AddCost(Verdict::Topic::kCommunication, {"", key.own[0], true},
                      row.Weight() - row.startup);
      verdict.AddWaiting(row.wait);
    }
  }

  Table Tabulate(const TableOptions& options) override {
    Table table = GroupedReport::Tabulate(options);
    if (const auto column = table.FindColumn("transfers")) {
      table.columns[*column].hidden = !splits_.Any();
    }
    return table;
  }

 private:
  // An empty message of the program's counts, and what only keeps ranks in step does not.
  static bool MovesData(const Call& call, const Transfer& transfer) {
    return transfer.IsCounted() &&
           (transfer.bytes != 0 ||
            (transfer.IsMessage() && !transfer.IsImplied() && !mpi::IsProbe(call.label->name)));
  }

  void AddWait(const CallWait& own) {
    const uint64_t wait = own.WaitInCall();
    Calls& row = RowOf(own.call, waits_.KeyAt(own.key), own.launch_stack);
    row.unexplained += own.Unexplained();
    if (mpi::StartsOrStops(own.call.label->name)) row.startup -= wait + own.Unexplained();
    if (wait == 0) return;
    Calls& awaited = own.awaited_key == own.key
                         ? row
                         : RowOf(own.call, waits_.KeyAt(own.awaited_key), own.launch_stack);
    row.moved -= wait;
    awaited.moved += wait;
    awaited.wait += wait;
    awaited.inferred_wait += own.InferredWait();
  }

  Calls& RowOf(const Call& call, const TransferKey& key = {},
               const std::optional<StackId>& launch_stack = std::nullopt) {
    Subject subject = Subject::Of(call);
    if (splits_.Any()) {
      subject.peer = key.peer;
      subject.size = key.size;
      subject.communicator = key.communicator.value_or(CommunicatorId::kUnknown);
    }
    if (call.label->api == format::Api::kNccl)
      subject.launch_stack = launch_stack.value_or(call.stack);
    return At({call.label->name}, subject);
  }

  const TransferSplits splits_;
  RankWaits& waits_;
};

}  // namespace

extern constexpr ReportSpec kMpiReport{"mpi", "MPI and NCCL calls", GetReport<MpiReport>};

}  // namespace gpuprof
