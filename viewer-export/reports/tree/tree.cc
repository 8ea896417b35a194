// Ranges arrive as they end, before their parents. So the ranges and marks of a trace are sorted
// along each thread, and one sweep finds their paths.
#include <optional>
#include <ranges>
#include <string>
#include <utility>

#include "viewer-export/derive/range_names.h"
#include "viewer-export/derive/range_work.h"
#include "viewer-export/reports/common/report.h"
#include "viewer-export/reports/tree/paths.h"

namespace gpuprof {
namespace {

// A loop that pushes and never pops would otherwise make a path as long as the trace.
constexpr size_t kMostLevels = 64;

// A range, a mark as a range of no length, or an operation of a graph that was captured in ranges.
struct Item {
  Name name;
  Name domain;  // Until the sweep, where it becomes part of the name.
  Position first, last;
  RunTime start, end;  // Cut to the window.
  int64_t self;
  Tid tid;
  bool is_mark, nests, open, may_hold_calls;
  // Of such an operation. It has its launch's `first` and `tid`, and its own `start` and `end`.
  const Origin* origin = nullptr;

  bool operator<(const Item& other) const { return first < other.first; }
};

// Takes the items of one thread in order.
class ThreadSweep {
 public:
  ThreadSweep(PathTree& tree, PathTree::Id root, RangeWork<PathTotals*>& work,
              const Captures& captures, const TraceClock& clock)
      : tree_(tree), work_(work), captures_(captures), clock_(clock) {
    scopes_.push_back({.node = root});
  }

  PathTree::Id PathAt(const Position& position) {
    while (scopes_.size() > 1 && scopes_.back().range.last < position) Leave();
    return scopes_.back().node;
  }

  void Add(const Item& item) {
    PathAt(item.first);
    if (!item.is_mark && !item.nests) {
      Count(scopes_.front().node, {.name = item.name}, item);
    } else if (scopes_.size() > kMostLevels + 1) {
      tree_.Totals(scopes_.back().node).count += !item.is_mark;
    } else if (item.is_mark) {
      EndInterval(scopes_.back(), {item.name, item.first}, /*open=*/false);
    } else {
      Enter(item);
    }
  }

  // What begins from here on goes to another tree, below the same path.
  void MoveTo(PathTree::Id root, const Position& position) {
    if (root == scopes_.front().node) return;
    PathAt(position);
    scopes_.front().node = root;
    for (size_t i = 1; i < scopes_.size(); ++i) {
      scopes_[i].node = tree_.Child(scopes_[i - 1].node, {.name = scopes_[i].range.name});
    }
  }

  void Finish() {
    while (scopes_.size() > 1) Leave();
  }

 private:
  struct Boundary {
    Name name;
    Position position;
  };
  // A range that has begun, or the thread itself.
  struct Scope {
    PathTree::Id node;
    Item range;
    std::optional<Boundary> since;  // Where its current interval began.
    int64_t in_children;            // Time since then.
    bool has_marks;
  };

  void Enter(Item range) {
    Scope& parent = scopes_.back();
    const RunTime end = scopes_.size() > 1 ? std::min(range.end, parent.range.end) : range.end;
    parent.in_children += end - range.start;
    if (scopes_.size() > kMostLevels) {
      range.name = deeper_;
      range.self = captures_.RecordedBetween(range.start, range.end);
    }
    Scope scope{.node = Count(parent.node, {.name = range.name}, range), .range = range};
    // Where the window cuts a range, it may also hide the marks that bound an interval.
    if (range.start == range.first.time) scope.since = {start_, range.first};
    scopes_.push_back(scope);
  }

  void Leave() {
    Scope& scope = scopes_.back();
    if (scope.has_marks && scope.range.end == scope.range.last.time) {
      EndInterval(scope, {end_, scope.range.last}, scope.range.open);
    }
    scopes_.pop_back();
  }

  void EndInterval(Scope& scope, const Boundary& until, bool open) {
    // Marks between captures are not recorded, so those on either side need not be neighbours.
    if (scope.since && captures_.EndAround(scope.since->position.time) >= until.position.time) {
      const RunTime start = scope.since->position.time, end = until.position.time;
      Count(scope.node, {true, scope.since->name, until.name},
            {.first = scope.since->position,
             .last = until.position,
             .start = start,
             .end = end,
             .self = std::max<int64_t>(0, (end - start) - scope.in_children),
             .open = open,
             .may_hold_calls = true});
    }
    scope.since = until;
    scope.in_children = 0;
    scope.has_marks = true;
  }

  PathTree::Id Count(PathTree::Id parent, const PathTree::Part& part, const Item& item) {
    const PathTree::Id node = tree_.Child(parent, part);
    PathTotals& totals = tree_.Totals(node);
    totals.Merge({.count = 1,
                  .total = static_cast<uint64_t>(captures_.RecordedBetween(item.start, item.end)),
                  .self = static_cast<uint64_t>(item.self),
                  .open = item.open,
                  .first_seen = {clock_.ToCommon(item.first.time), item.first.order}});
    work_.Add({.first = item.first, .last = item.last, .may_hold_calls = item.may_hold_calls},
              &totals);
    return node;
  }

  const Name start_{"[start]"}, end_{"[end]"}, deeper_{"[deeper]"};
  PathTree& tree_;
  RangeWork<PathTotals*>& work_;
  const Captures& captures_;
  const TraceClock& clock_;
  std::vector<Scope> scopes_;
};

class TreeReport : public Report {
 public:
  TreeReport(Facts& facts, const RowOptions& options)
      : grouping_(facts.Get<Grouping>(options)),
        keys_(options, {{.name = "path", .unit = Unit::kText, .hidden = true}}),
        by_step_(options.by_step),
        names_(options.raw_names ? nullptr : &facts.Get<RangeNames>()),
        work_(facts) {
    facts.Need({.clocks = true});  // Paths are in the order of their first appearance in any rank.
  }

  void Begin(const TraceContext& context) override {
    rank_ = context.trace.process.rank;
    captures_ = context.captures;
    clock_ = context.trace.clock;
  }

  void OnRange(const Range& range) override {
    Add({NameOf(range.annotation), range.annotation.label->domain, range.first, range.last,
         range.start, range.end, range.self, range.tid, /*is_mark=*/false,
         range.nests || range.is_concurrent, range.open, work_.MayBeIn(range)});
  }

  void OnOperator(const TorchOperator& op) override {
    if (const auto block = op.AsRange()) OnRange(*block);
  }

  void OnMark(const Mark& mark) override {
    Add({.name = NameOf(mark.annotation),
         .domain = mark.annotation.label->domain,
         .first = mark.position,
         .start = mark.time,
         .tid = mark.tid,
         .is_mark = true});
  }

  void OnOperation(const Operation& operation, const Call* launch) override {
    if (launch == nullptr || operation.origin == nullptr) return;
    if (operation.origin->ranges.empty() && operation.origin->operators.empty()) return;
    Add({.first = launch->begin,
         .start = operation.start,
         .end = operation.end,
         .tid = launch->tid,
         .origin = operation.origin});
  }

  void End() override {
    FindPaths();
    work_.Finish([](PathTotals* totals, const GpuWork& work) { totals->gpu_time += work.time; });
  }

  void EndRank() override {
    this_rank_.EndRank(rank_);
    ended_ranks_.Merge(std::exchange(this_rank_, {}));
  }

  void Merge(Fact& other) override {
    auto& theirs = static_cast<TreeReport&>(other);
    this_rank_.Merge(std::exchange(theirs.this_rank_, {}));
    ended_ranks_.Merge(std::exchange(theirs.ended_ranks_, {}));
  }

  void Serialise(Archive& archive) override { archive(ended_ranks_); }

  Table Tabulate(const TableOptions& options) override {
    return ended_ranks_.ToTable(keys_, options.sort_column, options.limit);
  }

 private:
  Name NameOf(const Annotation& annotation) const {
    return names_ == nullptr ? Name(annotation.RawName()) : annotation.label->name;
  }

  // At End.
  Name ShownName(Name domain, Name name) const {
    if (names_ != nullptr) name = names_->Of(name);
    if (domain.Empty()) return name;
    return Name(std::string(domain.View()).append(":").append(name.View()));
  }

  PathTree::Id RootOf(const Item& item) {
    const RunTime time = item.origin != nullptr ? item.first.time : item.start;
    return this_rank_.Root(grouping_.KeyOf({}, {.tid = item.tid, .time = time}));
  }

  void Add(const Item& item) {
    items_.Add(item);
    if (item.may_hold_calls || item.is_mark) work_.ExpectRanges();
  }

  void FindPaths() {
    for (items_.Sort(); const Item* item = items_.Front();) {
      const ThreadSerial thread = item->first.thread;
      ThreadSweep sweep(this_rank_, RootOf(*item), work_, *captures_, clock_);
      for (; item != nullptr && item->first.thread == thread; item = items_.Front()) {
        if (by_step_) sweep.MoveTo(RootOf(*item), item->first);
        if (item->origin != nullptr) {
          AddReplayed(*item, sweep.PathAt(item->first));
        } else {
          Item named = *item;
          named.name = ShownName(item->domain, item->name);
          sweep.Add(named);
        }
        items_.Pop();
      }
      sweep.Finish();
    }
    items_.Clear();
  }

  // The ranges that captured a node go under the path that launched it, as if they ran there.
  void AddReplayed(const Item& operation, PathTree::Id path) {
    const std::vector<const Label*> ranges = RangesAround(*operation.origin);
    for (const Label* range : ranges | std::views::take(kMostLevels)) {
      path = this_rank_.Child(path, {.name = ShownName(range->domain, range->name)});
      this_rank_.Totals(path).gpu_time += operation.end - operation.start;
    }
  }

  Grouping& grouping_;
  KeyColumns keys_;
  bool by_step_;
  const RangeNames* names_;  // Null if names are to stay as they are.
  Rank rank_{};
  std::shared_ptr<const Captures> captures_;
  TraceClock clock_;
  Sorter<Item> items_;
  RangeWork<PathTotals*> work_;
  PathTree this_rank_, ended_ranks_;
};

}  // namespace

extern constexpr ReportSpec kTreeReport{"tree", "Nested ranges", GetReport<TreeReport>,
                                        ReportSpec::Shown::kOnPage};

}  // namespace gpuprof
