#include <fmt/core.h>

#include "viewer-export/derive/idle_time.h"
#include "viewer-export/reports/common/key_columns.h"
#include "viewer-export/reports/common/report.h"

namespace gpuprof {
namespace {

std::string_view WordsInVerdict(const IdleKey& key) {
  switch (key.cause) {
    case IdleCause::kHost:
      return key.state == State::kGil        ? "idle, host waiting for the GIL in"
             : key.state == State::kGc       ? "idle, host collecting garbage in"
             : key.state == State::kRunnable ? "idle, host waiting for a core in"
                                             : "idle, host in";
    case IdleCause::kLaunchLatency:
      return "idle, launching from";
    case IdleCause::kStreamWait:
      return key.waited_for.is_inferred ? "idle, awaiting a stream (inferred) for"
                                        : "idle, awaiting a stream for";
    case IdleCause::kOther:
      break;
  }
  return "idle, cause unknown, ahead of";
}

// Where nothing shows the host's line, the next one that is known says more than its range.
Verdict::Item ItemOf(const IdleKey& key) {
  const ActivityPlace& place = key.place;
  Verdict::Item item{.what = std::string(WordsInVerdict(key)), .code = place.site, .is_idle = true};
  const bool is_plain = item.what == WordsInVerdict({.cause = IdleCause::kHost});
  if (is_plain && !place.next_line.Empty()) {
    item.what = "idle, host on its way to";
    item.code = place.next_line;
  } else if (!place.has_stack || place.kind == ActivityPlace::Kind::kBefore) {
    if (!place.name.Empty()) item.code = place.name;
    if (is_plain && !place.has_stack && place.name.Empty()) {
      item = {.what = "idle, host somewhere without a stack or range", .is_idle = true};
    }
  }
  return item;
}

Name Describe(const IdleKey::WaitedFor& work) {
  return Name(fmt::format("{} on stream {}{}{}", work.operation.View(), work.stream,
                          work.device ? fmt::format(" of device {}", *work.device) : "",
                          work.is_inferred ? " (inferred)" : ""));
}

// A gap always has a site, and no size or shape.
RowOptions ShownKeys(RowOptions options) {
  options.by_site = true;
  options.by_peer = options.by_communicator = options.by_module = false;
  options.by_size = options.by_shape = false;
  return options;
}

class IdleReport : public FactReport {
 public:
  IdleReport(Facts& facts, const RowOptions& options)
      : idle_(facts.Get<IdleTime>(options)),
        keys_(ShownKeys(options),
              {{"cause", Unit::kText}, Column{"name", Unit::kText}.HiddenIfBlank()}) {}

  Table Tabulate(const TableOptions& options) override {
    Table table{.columns = keys_.Columns()};
    table.columns.insert(table.columns.end(),
                         {Column{"count", Unit::kNumber}.Expendable(1),
                          {"idle_ns", Unit::kNanoseconds},
                          {"percent", Unit::kPercent},
                          Column{"max_ns", Unit::kNanoseconds}.Expendable(2),
                          Column{"call", Unit::kText}.Expendable(3).HiddenIfBlank(),
                          {.name = "waited_for",
                           .unit = Unit::kRemark,
                           .hidden_if_blank = true,
                           .heading = "waited for"},
                          Column{"state", Unit::kText}.HiddenIfBlank()});
    uint64_t whole = 0;
    for (const IdleRow& idle : idle_.Rows()) whole += idle.time;
    for (const auto& [key, gaps, time, longest] : idle_.Rows()) {
      RowKey shown = key.group;
      shown.own = {Name(CauseName(key.cause)), key.place.name};
      shown.site = key.place.site;
      shown.stack = key.place.stack;
      Row& row = table.rows.emplace_back();
      keys_.AppendTo(row, shown);
      row.insert(row.end(), {gaps, time, 100.0 * time / whole, longest, key.call, Cell(),
                             key.state == State::kNone ? Cell() : Name(StateName(key.state))});
      if (key.cause != IdleCause::kStreamWait) continue;
      const Name waited_for = Describe(key.waited_for);
      row.end()[-2] = waited_for;
      table.code_sizes[waited_for] = key.waited_for.operation.View().size();
    }
    table.Order(options, "idle_ns");
    return table;
  }

  void AddTo(Verdict& verdict) const override {
    for (const IdleRow& idle : idle_.Rows()) {
      verdict.AddCost(Verdict::Topic::kGpu, ItemOf(idle.key), idle.time);
      if (idle.key.cause == IdleCause::kHost &&
          idle.key.place.kind != ActivityPlace::Kind::kBetweenCaptures)
        verdict.AddStarvation(idle.time);
    }
  }

 private:
  const IdleTime& idle_;
  KeyColumns keys_;
};

}  // namespace

extern constexpr ReportSpec kIdleReport{"idle", "Why the GPU was idle", GetReport<IdleReport>};

}  // namespace gpuprof
