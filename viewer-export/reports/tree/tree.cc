// Ranges arrive as they end, before their parents. So the ranges and marks of a trace are sorted
// along each thread, and one sweep finds their paths.
#include <optional>
#include <ranges>
#include <string>
#include <utility>

#include "viewer-export/reports/tree/paths.h"

namespace gpuprof {
namespace {

// A loop that pushes and never pops would otherwise make a path as long as the trace.
constexpr size_t kMostLevels = 64;

// A range, a mark as a range of no length, or a graph's launch.
struct Item {
  Name name;
  Position first, last;
  int64_t start, end, self;  // Cut to the window.
  uint32_t tid;
  bool is_mark, nests, open, may_hold_calls;
  bool is_graph_launch = false;  // Then only `first` and `tid` are set.

  bool operator<(const Item& other) const { return first < other.first; }
};

// The path that a graph was launched in.
struct GraphLaunch {
  Position position;
  PathTree::Id path;

  bool operator<(const GraphLaunch& other) const { return position < other.position; }
};

// An operation of a graph that was captured inside ranges.
struct ReplayedWork {
  Position launch;
  const Origin* origin;
  uint64_t time;

  bool operator<(const ReplayedWork& other) const { return launch < other.launch; }
};

// Takes the items of one thread in order.
class ThreadSweep {
 public:
  ThreadSweep(PathTree& tree, PathTree::Id root, RangeWork& work, const Captures& captures)
      : tree_(tree), work_(work), captures_(captures) {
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
    const int64_t end = scopes_.size() > 1 ? std::min(range.end, parent.range.end) : range.end;
    parent.in_children += end - range.start;
    if (scopes_.size() > kMostLevels) {
      range.name = deeper_;
      range.self = range.end - range.start;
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
      const int64_t start = scope.since->position.time, end = until.position.time;
      Count(scope.node, {true, scope.since->name, until.name},
            {.first = scope.since->position,
             .last = until.position,
             .start = start,
             .end = end,
             .self = std::max<int64_t>(0, end - start - scope.in_children),
             .open = open,
             .may_hold_calls = true});
    }
    scope.since = until;
    scope.in_children = 0;
    scope.has_marks = true;
  }

  PathTree::Id Count(PathTree::Id parent, const PathTree::Step& step, const Item& item) {
    const PathTree::Id node = tree_.Child(parent, step);
    PathTotals& totals = tree_.Totals(node);
    totals.Merge({.count = 1,
                  .total = static_cast<uint64_t>(item.end - item.start),
                  .self = static_cast<uint64_t>(item.self),
                  .open = item.open,
                  .first_seen = {item.first.time, item.first.order}});
    work_.AddRange({.first = item.first, .last = item.last, .may_hold_calls = item.may_hold_calls},
                   totals.gpu);
    return node;
  }

  const Name start_{"[start]"}, end_{"[end]"}, deeper_{"[deeper]"};
  PathTree& tree_;
  RangeWork& work_;
  const Captures& captures_;
  std::vector<Scope> scopes_;
};

class TreeReport : public SelfOrderingReport {
 public:
  explicit TreeReport(const ReportOptions& options)
      : grouping_(options, {{.name = "path", .unit = Unit::kText, .hidden = true}}),
        raw_names_(options.raw_names) {}

  void Begin(const TraceContext& trace) override {
    grouping_.Begin(trace);
    rank_ = trace.file.process.rank;
    captures_ = trace.captures;
  }

  void OnRange(const Range& range) override {
    Add({NameOf(range.annotation), range.first, range.last, range.start, range.end, range.self,
         range.tid, /*is_mark=*/false, range.nests, range.open, range.may_hold_calls});
  }

  void OnMark(const Mark& mark) override {
    Add({.name = NameOf(mark.annotation),
         .first = mark.position,
         .tid = mark.tid,
         .is_mark = true});
  }

  void OnCall(const Call& call) override {
    if (call.label->role != format::Role::kGraphLaunch) return;
    Add({.first = call.begin, .tid = call.tid, .is_graph_launch = true});
  }

  void OnOperation(const Operation& operation, const Call* launch) override {
    FindPaths();
    if (launch == nullptr) return;
    work_.AddOperation(operation, *launch);
    if (operation.origin == nullptr || operation.origin->ranges.empty()) return;
    replayed_.Add(
        {launch->begin, operation.origin, static_cast<uint64_t>(operation.end - operation.start)});
  }

  void End() override {
    FindPaths();
    work_.Finish();
    work_ = {};
    AddReplayedWork();
  }

  void EndRank() override {
    this_rank_.EndRank(rank_);
    ended_ranks_.Merge(std::exchange(this_rank_, {}));
  }

  void Merge(Report& other) override {
    auto& theirs = static_cast<TreeReport&>(other);
    this_rank_.Merge(std::exchange(theirs.this_rank_, {}));
    ended_ranks_.Merge(std::exchange(theirs.ended_ranks_, {}));
  }

  void Carry(Archive& archive) override { archive(ended_ranks_); }

  Table FinishInOrder(std::string_view sort_column, size_t most_rows) override {
    return std::exchange(ended_ranks_, {}).ToTable(grouping_, sort_column, most_rows);
  }

 private:
  Name NameOf(const Annotation& annotation) const {
    const Label& label = *annotation.label;
    const Name name = raw_names_ ? Name(annotation.RawName()) : label.name;
    if (label.domain.Empty()) return name;
    return Name(std::string(label.domain.View()).append(":").append(name.View()));
  }

  void Add(const Item& item) {
    items_.Add(item);
    has_items_ = true;
  }

  void FindPaths() {
    if (!std::exchange(has_items_, false)) return;
    for (items_.Sort(); const Item* item = items_.Front();) {
      const uint64_t thread = item->first.thread;
      ThreadSweep sweep(this_rank_, this_rank_.Root(grouping_.KeyOf({}, {.tid = item->tid})), work_,
                        *captures_);
      for (; item != nullptr && item->first.thread == thread; item = items_.Front()) {
        if (item->is_graph_launch) {
          graph_launches_.Add({item->first, sweep.PathAt(item->first)});
        } else {
          sweep.Add(*item);
        }
        items_.Pop();
      }
      sweep.Finish();
    }
    items_ = Sorter<Item>();
  }

  // The ranges that captured a node go under the path that launched it, as if they ran there.
  void AddReplayedWork() {
    graph_launches_.Sort();
    replayed_.Drain([&](const ReplayedWork& work) {
      const GraphLaunch* launch = graph_launches_.Front();
      for (; launch != nullptr && launch->position < work.launch;
           launch = graph_launches_.Front()) {
        graph_launches_.Pop();
      }
      if (launch == nullptr || launch->position != work.launch) return;
      PathTree::Id path = launch->path;
      for (const Origin::Enclosure& range : work.origin->ranges | std::views::take(kMostLevels)) {
        path = this_rank_.Child(path, {.name = NameOf({range.label})});
        this_rank_.Totals(path).gpu.time += work.time;
      }
    });
    graph_launches_ = Sorter<GraphLaunch>();
  }

  Grouping grouping_;
  bool raw_names_;
  uint32_t rank_ = 0;
  std::shared_ptr<const Captures> captures_;
  Sorter<Item> items_;
  bool has_items_ = false;
  RangeWork work_;
  Sorter<GraphLaunch> graph_launches_;
  Sorter<ReplayedWork> replayed_;
  PathTree this_rank_, ended_ranks_;
};

}  // namespace

std::unique_ptr<Report> MakeTreeReport(const ReportOptions& options) {
  return std::make_unique<TreeReport>(options);
}

}  // namespace gpuprof
