#include <fmt/core.h>

#include "viewer-export/base/quantities.h"
#include "viewer-export/derive/serving/slow_requests.h"
#include "viewer-export/reports/common/key_columns.h"
#include "viewer-export/reports/common/report.h"

namespace gpuprof {
namespace {

using serving::Part;
using serving::SlowRequest;

// A request that waited has the name of its wait, and any other the state of its own thread.
std::string_view ShownState(const SlowRequest& slow) {
  constexpr std::string_view kWaits[] = {"", "", "queue", "event_loop", "lock", "gil", "await"};
  const std::string_view wait = kWaits[Raw(slow.part)];
  return !wait.empty() ? wait : slow.is_compiling ? "compiling" : StateName(slow.state);
}

class TailReport : public FactReport {
 public:
  TailReport(Facts& facts, const RowOptions& options)
      : slow_(facts.Get<serving::SlowRequests>(options.are_named ? Requests::Scope::kAnyProgram
                                                                 : Requests::Scope::kServices)),
        options_(options) {}

  Table Tabulate(const TableOptions& options) override {
    Table table{.columns = Columns()};
    slow_.ForEach([&](const SlowRequest& slow) {
      // Rows that cannot make the limit go early, so that they are never all held.
      if (table.rows.size() / 4 > options.limit) table.Order(options, "duration_ns");
      table.rows.push_back(RowOf(slow));
    });
    table.Order(options, "duration_ns");
    table.says_little = !slow_.Series().is_service;
    return table;
  }

  void AddTo(Verdict& verdict) const override {
    const RequestSeries& series = slow_.Series();
    if (!series.is_service) return;
    uint64_t count = 0, extra = 0, warm_up = 0;
    slow_.ForEach([&](const SlowRequest& slow) {
      ++count;
      extra += slow.extra;
      warm_up += slow.is_warm_up ? slow.extra : 0;
    });
    std::string headline =
        fmt::format("{} requests (range '{}'): p50 {}, p99 {}", series.count, series.name.View(),
                    ReadableTime(series.median), ReadableTime(series.p99));
    if (count != 0) {
      headline += fmt::format("; {} slow {} took {} more", count, count == 1 ? "one" : "ones",
                              ReadableTime(extra));
    }
    verdict.AddRequests(headline, extra);
    if (warm_up != 0) verdict.AddCost(Verdict::Topic::kRequests, {"warming up"}, warm_up);
    for (const serving::CauseTotals& totals : slow_.Causes()) {
      const bool has_site = !totals.cause.place.Empty();
      verdict.AddCost(
          Verdict::Topic::kRequests,
          {std::string(totals.Doing()) + (has_site ? " in" : ""), has_site ? totals.site : Name()},
          totals.time);
    }
  }

 private:
  std::vector<Column> Columns() const {
    using enum Unit;
    const auto part = [](std::string_view name) {
      return Column{name, kNanoseconds}.Expendable(6).HiddenIfBlank();
    };
    return {Column{"name", kText}.Expendable(3),
            Column{"payload", kNumber}.HiddenIfBlank(),
            Column{"category", kText}.HiddenIfBlank(),
            Column{"start_ns", kInstant}.Expendable(4),
            {"duration_ns", kNanoseconds},
            Column{"extra_ns", kNanoseconds}.Expendable(2),
            {"state", kText},
            {"site", kSite},
            Column{"caused_by", kNumber}.HiddenIfBlank(),
            Column{"holder", kSite}.Expendable(5).HiddenIfBlank(),
            part("work_ns"),
            part("gpu_wait_ns"),
            part("queue_ns"),
            part("event_loop_ns"),
            part("lock_ns"),
            part("gil_ns"),
            part("await_ns"),
            Column{"number", kNumber}.Expendable(1),
            Column{"rank", kNumber}.Hidden(!options_.by_rank),
            Column{"process", kNumber}.Hidden(!options_.by_process),
            Column{"thread", kNumber}.Hidden(!options_.by_thread)};
  }

  static Row RowOf(const SlowRequest& slow) {
    const bool is_victim = slow.culprit != serving::kNobody;
    // A lock that no request holds is mended where it is taken.
    const bool shows_waiter = slow.part == Part::kLock && !is_victim && !slow.waiter.Empty();
    Row row{slow.name,
            PayloadCell(slow.payload),
            TextCell(slow.category),
            NumberCell(slow.start),
            static_cast<uint64_t>(slow.duration),
            static_cast<uint64_t>(slow.extra),
            Name(ShownState(slow)),
            shows_waiter ? slow.waiter : slow.site,
            !is_victim                        ? Cell()
            : slow.culprits_payload.IsKnown() ? PayloadCell(slow.culprits_payload)
                                              : Cell(slow.culprit),
            shows_waiter ? Cell(slow.site) : Cell()};
    for (const int64_t time : slow.parts) row.emplace_back(static_cast<uint64_t>(time));
    row.insert(row.end(),
               {slow.number, NumberCell(slow.rank), NumberCell(slow.pid), NumberCell(slow.tid)});
    return row;
  }

  const serving::SlowRequests& slow_;
  RowOptions options_;
};

}  // namespace

extern constexpr ReportSpec kTailReport{"tail", "Slow requests", GetReport<TailReport>};

}  // namespace gpuprof
