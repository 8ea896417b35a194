// The `wall` and `blocked` reports.
#include <fmt/core.h>

#include "viewer-export/base/quantities.h"
#include "viewer-export/derive/wall_time.h"
#include "viewer-export/reports/common/grouped_report.h"

namespace gpuprof {
namespace {

constexpr std::string_view kWallOrder = "unparked_ns";

std::string_view WordsForState(State state) {
  switch (state) {
    case State::kRunning:
      return "running";
    case State::kKernel:
      return "in the kernel";
    case State::kGc:
      return "collecting garbage";
    case State::kGil:
      return "waiting for the GIL";
    case State::kGpuWait:
      return "waiting for the GPU";
    case State::kComm:
      return "in MPI";
    case State::kBarrier:
      return "at an OpenMP barrier or lock";
    case State::kIo:
      return "waiting for I/O";
    case State::kSleep:
      return "sleeping";
    case State::kLock:
      return "waiting for a lock or thread";
    case State::kChild:
      return "waiting for a child";
    case State::kRunnable:
      return "waiting for a core";
    case State::kNone:
    case State::kUnknown:
      break;
  }
  return "unexplained";
}

// The time of a state at a site.
struct StateTime {
  State state{};
  uint64_t time = 0, parked = 0;
  WaitCauses causes;

  static std::vector<Column> Columns() {
    return {Column{"parked_ns", Unit::kNanoseconds}.HiddenIfBlank().Expendable(1),
            Column{kWallOrder, Unit::kNanoseconds}.Hidden(),
            Column{"waited_for_site", Unit::kSite}.Hidden(),
            Column{"waited_for_thread", Unit::kText}.Hidden(),
            Column{"waited_for_ns", Unit::kNanoseconds}.Hidden(),
            {.name = "waited_for",
             .unit = Unit::kRemark,
             .hidden_if_blank = true,
             .heading = "waited for"}};
  }
  void Add(const WallRow& row) { Merge({row.key.state, row.time, row.Parked(), row.causes}); }
  void Merge(const StateTime& other) {
    state = std::max(state, other.state);
    time += other.time;
    parked += other.parked;
    causes.Merge(other.causes);
  }
  void AppendTo(Row& row) const {
    row.insert(row.end(), {parked, time - parked});
    const auto cause = causes.Largest();
    if (!cause) return row.resize(row.size() + 4);
    const bool is_worth_words = 4 * cause->time >= time - parked;
    const std::string remark = fmt::format(
        "{}, {}, in {}: {}{}", cause->site.View(), WordsForState(cause->state),
        cause->thread.View(), ReadableTime(cause->time), cause->is_inferred ? " (inferred)" : "");
    row.insert(row.end(),
               {cause->site, cause->thread, cause->time, is_worth_words ? Name(remark) : Cell()});
  }
};

void MarkCodeOfRemarks(Table& table) {
  const size_t site = table.FindColumn("waited_for_site").value_or(0), remark = site + 3;
  for (const Row& row : table.rows) {
    if (const Name* text = std::get_if<Name>(&row[remark])) {
      table.code_sizes[*text] = std::get<Name>(row[site]).View().size();
    }
  }
}

struct WallValue {
  StateTime all;

  static std::vector<Column> Columns() {
    std::vector<Column> columns{{"total_ns", Unit::kNanoseconds}, {"percent", Unit::kPercent}};
    std::ranges::copy(StateTime::Columns(), std::back_inserter(columns));
    return columns;
  }
  void Merge(const WallValue& other) { all.Merge(other.all); }
  uint64_t Weight() const { return all.time; }
  void AppendTo(Row& row, double percent) const {
    row.insert(row.end(), {all.time, percent});
    all.AppendTo(row);
  }
};

// What the verdict says, however the rows are split. Keys are as the rows' own.
struct WallCosts {
  // Importing and compiling count whole, whatever states they pass through.
  std::map<std::tuple<ActivityKind, Name, Name>, uint64_t> preparing;  // With the library and site.
  std::map<std::pair<OwnKey, Name>, StateTime>
      leading;  // With the package or call that it waits in.
  std::map<OwnKey, StateTime> in_openmp;
  uint64_t leaders = 0;
  bool has_openmp_workers = false;  // Without them, time in the runtime is no wait for others.
};

class WallReport : public GroupedReport<WallValue> {
 public:
  WallReport(Facts& facts, const RowOptions& options)
      : GroupedReport(facts, options.WithoutSite(), {{"state", Unit::kText}, {"site", Unit::kSite}},
                      kWallOrder),
        wall_(facts.Get<WallTime>(options.WithoutSite())) {}

  void End() override { costs_.leaders += wall_.Leaders(); }

  void EndRank() override {
    for (const WallRow& row : wall_.Rows()) {
      if (row.time == 0) continue;
      At(row.key.row).all.Add(row);
      if (row.key.leads) AddLeading(row);
      if (row.key.is_in_openmp && row.key.region.Empty()) costs_.has_openmp_workers = true;
      if (row.key.is_in_openmp && !row.key.is_parked) costs_.in_openmp[row.key.row.own].Add(row);
    }
  }

  void Merge(Fact& other) override {
    GroupedReport::Merge(other);
    const WallCosts& theirs = static_cast<WallReport&>(other).costs_;
    for (const auto& [key, time] : theirs.preparing) costs_.preparing[key] += time;
    for (const auto& [key, time] : theirs.leading) costs_.leading[key].Merge(time);
    for (const auto& [key, time] : theirs.in_openmp) costs_.in_openmp[key].Merge(time);
    costs_.leaders += theirs.leaders;
    costs_.has_openmp_workers |= theirs.has_openmp_workers;
  }

  void Serialise(Archive& archive) override {
    GroupedReport::Serialise(archive);
    archive(costs_);
  }

  Table Tabulate(const TableOptions& options) override {
    Table table = GroupedReport::Tabulate(options);
    MarkCodeOfRemarks(table);
    return table;
  }

  void AddTo(Verdict& verdict) const override {
    verdict.AddLeaders(costs_.leaders);
    for (const auto& [key, time] : costs_.preparing) {
      const auto& [activity, library, site] = key;
      if (activity == ActivityKind::kImporting) {
        verdict.AddImport(Verdict::Topic::kWall, library, site, time);
      } else {
        verdict.AddCost(Verdict::Topic::kWall,
                        {fmt::format("compiling in {} at", library.View()), site}, time);
      }
    }
    for (const auto& [key, cost] : costs_.leading) {
      verdict.AddCost(Verdict::Topic::kWall, ItemOf(key.first[1], key.second, cost), cost.time);
      if (IsBlocked(cost.state)) verdict.AddBlocked(cost.time);
    }
    if (!costs_.has_openmp_workers) return;
    for (const auto& [key, cost] : costs_.in_openmp) {
      if (cost.state != State::kBarrier) {
        verdict.AddOther(Verdict::Topic::kOpenMp, cost.time);
      } else {
        verdict.AddCost(Verdict::Topic::kOpenMp, {"barriers: waiting for other threads at", key[1]},
                        cost.time);
      }
    }
  }

 private:
  void AddLeading(const WallRow& row) {
    const auto& [activity, library, site] = row.key.doing;
    if (activity == ActivityKind::kImporting || activity == ActivityKind::kCompiling) {
      costs_.preparing[{activity, library.name, site}] += row.time;
      return;
    }
    const bool waits_in_package =
        row.key.state == State::kLock && library.kind == CodeLibrary::Kind::kPackage;
    costs_.leading[{row.key.row.own, waits_in_package ? library.name : row.key.mpi_call}].Add(row);
  }

  // A wait that is mostly for one line of another thread's leads on to that.
  static Verdict::Item ItemOf(Name site, Name inside, const StateTime& cost) {
    const std::string_view words = WordsForState(cost.state);
    if (cost.state == State::kUnknown) return {std::string(words)};
    // No line of the program's is running then.
    if (cost.state == State::kGc && site.View() == "[in Python]")
      return {fmt::format("{} as Python starts or exits", words)};
    const auto cause = cost.causes.Largest();
    Verdict::Item item{fmt::format("{}{}", words, cost.state == State::kRunning ? "" : " at"),
                       site};
    if (cost.state == State::kBarrier) item.what = fmt::format("{} in", words);
    if (!inside.Empty()) {
      item.what =
          fmt::format("{}in {} at", cost.state == State::kLock ? "waiting " : "", inside.View());
    }
    if (cause && 2 * cause->time > cost.time) {
      item.cause_what =
          cost.state == State::kGil
              ? fmt::format("held by {} at", cause->thread.View())
              : fmt::format("{} {}, {}{}", cause->is_inferred ? "probably for" : "for",
                            cause->thread.View(), WordsForState(cause->state),
                            cause->state == State::kRunning ? "" : " at");
      item.cause_code = cause->site;
    }
    return item;
  }

  const WallTime& wall_;
  WallCosts costs_;
};

struct BlockedValue {
  Stats stats;
  StateTime all;

  static std::vector<Column> Columns() {
    std::vector<Column> more{{"state", Unit::kText}};
    std::ranges::copy(StateTime::Columns(), std::back_inserter(more));
    return Stats::Columns(more);
  }
  void Merge(const BlockedValue& other) {
    stats.Merge(other.stats);
    all.Merge(other.all);
  }
  uint64_t Weight() const { return stats.Total(); }
  void AppendTo(Row& row, double percent) const {
    stats.AppendTo(row, percent);
    row.emplace_back(Name(StateName(all.state)));
    all.AppendTo(row);
  }
};

class BlockedReport : public GroupedReport<BlockedValue> {
 public:
  BlockedReport(Facts& facts, const RowOptions& options)
      : GroupedReport(facts, options.WithoutSite(), {{"site", Unit::kSite}}, kWallOrder),
        wall_(facts.Get<WallTime>(options.WithoutSite())) {
    wall_.Listen([this](const RowKey& row, uint64_t time, uint32_t waits) {
      const uint64_t count = std::max(waits, 1U), mean = time / count;
      At(SiteFirst(row)).stats.AddSummed(count, time, mean, mean + (count > 1));
    });
  }

  void EndRank() override {
    for (const WallRow& row : wall_.Rows()) {
      if (IsBlocked(row.key.state)) At(SiteFirst(row.key.row)).all.Add(row);
    }
  }

  Table Tabulate(const TableOptions& options) override {
    // Even an idle thread is waited for as it starts and ends.
    EraseIf([](const BlockedValue& row) {
      return row.all.time - row.all.parked <= row.all.time / 100;
    });
    Table table = GroupedReport::Tabulate(options);
    MarkCodeOfRemarks(table);
    return table;
  }

 private:
  // The state is shown among the values, after the columns that scripts may count on.
  static RowKey SiteFirst(RowKey key) {
    std::swap(key.own[0], key.own[1]);
    return key;
  }

  WallTime& wall_;
};

}  // namespace

extern constexpr ReportSpec kWallReport{"wall", "Wall time of all threads by state",
                                        GetReport<WallReport>};

extern constexpr ReportSpec kBlockedReport{"blocked", "Blocked threads by site",
                                           GetReport<BlockedReport>};

}  // namespace gpuprof
