#include "viewer-export/reports/tree/paths.h"

#include <algorithm>
#include <queue>
#include <string>
#include <tuple>

#include "viewer-export/reports/common/stats.h"

namespace gpuprof {

void RankSpread::Merge(const RankSpread& other) {
  if (other.max > max || (other.max == max && other.max_rank < max_rank)) max_rank = other.max_rank;
  ranks += other.ranks;
  min = std::min(min, other.min);
  max = std::max(max, other.max);
}

void PathTotals::Merge(const PathTotals& other) {
  count += other.count;
  total += other.total;
  self += other.self;
  open += other.open;
  gpu_time += other.gpu_time;
  spread.Merge(other.spread);
  first_seen = std::min(first_seen, other.first_seen);
}

size_t PathTree::Link::Hash::operator()(const Link& link) const {
  return (link.parent * 1'000'003 + link.part.name.Id()) * 1'000'003 + link.part.until.Id();
}

PathTree::Id PathTree::Root(const RowKey& group) {
  const auto [found, is_new] = roots_.try_emplace(group, nodes_.size());
  if (is_new) nodes_.push_back({.group = &found->first});
  return found->second;
}

PathTree::Id PathTree::Child(Id parent, const Part& part) {
  const auto [found, is_new] = children_.try_emplace({parent, part}, nodes_.size());
  if (is_new) nodes_.push_back({.link = found->first});
  return found->second;
}

void PathTree::EndRank(Rank rank) {
  for (Node& node : nodes_) {
    const uint64_t total = node.totals.total;
    node.totals.spread = {.ranks = 1, .min = total, .max = total, .max_rank = rank};
  }
}

void PathTree::Merge(const PathTree& other) {
  std::vector<Id> ours;
  for (const Node& node : other.nodes_) {
    ours.push_back(node.group != nullptr ? Root(*node.group)
                                         : Child(ours[node.link.parent], node.link.part));
    Totals(ours.back()).Merge(node.totals);
  }
}

void PathTree::Serialise(Archive& archive) {
  const size_t count = archive.Count(nodes_.size());
  for (Id id = 0; id < count; ++id) {
    std::optional<RowKey> group;
    Link link{};
    if (!archive.IsReading()) {
      link = nodes_[id].link;
      if (nodes_[id].group != nullptr) group = *nodes_[id].group;
    }
    archive(group, link);
    archive(Totals(group ? Root(*group) : Child(link.parent, link.part)));
  }
}

class PathTree::TableMaker {
 public:
  TableMaker(const PathTree& tree, const KeyColumns& keys, std::string_view sort_column)
      : nodes_(tree.nodes_), keys_(keys), entries_(nodes_.size()) {
    SetColumns();
    sort_column_ = table_.FindColumn(sort_column);
    if (sort_column_) table_.Show(*sort_column_);
    for (Id id = 0; id < nodes_.size(); ++id) {
      Entry& entry = entries_[id];
      entry.group = nodes_[id].group;
      if (entry.group != nullptr) {
        roots_.push_back(id);
        continue;
      }
      Entry& parent = entries_[nodes_[id].link.parent];
      parent.children.push_back(id);
      entry.group = parent.group;
      entry.level = parent.row.empty() ? 0 : parent.level + 1;
      FillRow(nodes_[id], entry, parent);
    }
  }

  Table Make(size_t most_rows) && {
    Choose(most_rows);
    std::ranges::sort(roots_, {}, [&](Id id) {
      return std::tie(entries_[id].group->step, entries_[id].group->numbers);
    });
    for (const Id root : roots_) AppendChildren(root);
    table_.omitted_rows = nodes_.size() - roots_.size() - table_.rows.size();
    return std::move(table_);
  }

 private:
  struct Entry {
    const RowKey* group;
    uint64_t level;
    Name path;
    Row row;  // Empty for a root.
    std::vector<Id> children;
    bool is_chosen;
  };

  void SetColumns() {
    using enum Unit;
    uint64_t fewest_ranks = UINT64_MAX, most_ranks = 0;
    for (const Node& node : nodes_) {
      fewest_ranks = std::min(fewest_ranks, node.totals.spread.ranks);
      most_ranks = std::max(most_ranks, node.totals.spread.ranks);
    }
    // People are spared the columns that would only repeat the total, or themselves.
    const bool one_rank = most_ranks == 1, same_ranks = fewest_ranks == most_ranks;
    table_.columns = keys_.Columns();
    table_.columns.insert(table_.columns.end(),
                          {{"level", kLevel},
                           {"name", kText},
                           {.name = "kind", .unit = kText, .hidden = true},
                           Column{"count", kNumber}.Expendable(1),
                           Column{"total_ns", kNanoseconds}.Expendable(one_rank ? 0 : 2),
                           Column{"self_ns", kNanoseconds}.Expendable(3),
                           Column{"gpu_ns", kNanoseconds}.HiddenIfBlank(),
                           Column{"rank_min_ns", kNanoseconds}.Hidden(one_rank),
                           Column{"rank_mean_ns", kNanoseconds}.Hidden(one_rank),
                           Column{"rank_max_ns", kNanoseconds}.Hidden(one_rank),
                           Column{"max_rank", kNumber}.Expendable(4).Hidden(one_rank),
                           Column{"ranks", kNumber}.Hidden(same_ranks),
                           Column{"open", kNumber}.HiddenIfBlank()});
  }

  void FillRow(const Node& node, Entry& entry, const Entry& parent) const {
    const Part& part = node.link.part;
    std::string name(part.name.View());
    if (part.is_interval) name.append(" -> ").append(part.until.View());
    entry.path = Name(entry.level == 0 ? name : std::string(parent.path.View()) + " > " + name);
    RowKey key = *entry.group;
    key.own = {entry.path};
    entry.row.reserve(table_.columns.size());
    keys_.AppendTo(entry.row, key);
    const PathTotals& totals = node.totals;
    const RankSpread& spread = totals.spread;
    entry.row.insert(
        entry.row.end(),
        {entry.level, Name(name), Name(part.is_interval ? "interval" : "range"), totals.count,
         totals.total, totals.self, totals.gpu_time, spread.min, Mean(totals.total, spread.ranks),
         spread.max, NumberCell(spread.max_rank), spread.ranks, totals.open});
  }

  void Choose(size_t most_rows) {
    const size_t column = sort_column_.value_or(table_.FindColumn("total_ns").value_or(0));
    const auto matters_less = [&](Id a, Id b) {
      return table_.ComesFirst(entries_[b].row, entries_[a].row, column);
    };
    std::priority_queue<Id, std::vector<Id>, decltype(matters_less)> candidates(matters_less);
    for (const Id root : roots_) {
      for (const Id child : entries_[root].children) candidates.push(child);
    }
    for (; most_rows > 0 && !candidates.empty(); --most_rows) {
      Entry& best = entries_[candidates.top()];
      candidates.pop();
      best.is_chosen = true;
      for (const Id child : best.children) candidates.push(child);
    }
  }

  void AppendChildren(Id parent) {
    std::vector<Id>& children = entries_[parent].children;
    std::erase_if(children, [&](Id id) { return !entries_[id].is_chosen; });
    std::ranges::sort(children, [&](Id a, Id b) {
      if (sort_column_) return table_.ComesFirst(entries_[a].row, entries_[b].row, *sort_column_);
      return std::tie(nodes_[a].totals.first_seen, nodes_[a].link.part) <
             std::tie(nodes_[b].totals.first_seen, nodes_[b].link.part);
    });
    for (const Id child : children) {
      table_.rows.push_back(std::move(entries_[child].row));
      AppendChildren(child);
    }
  }

  const std::deque<Node>& nodes_;
  const KeyColumns& keys_;
  std::vector<Entry> entries_;  // One for each node.
  std::vector<Id> roots_;
  std::optional<size_t> sort_column_;
  Table table_;
};

Table PathTree::ToTable(const KeyColumns& keys, std::string_view sort_column,
                        size_t most_rows) const {
  return TableMaker(*this, keys, sort_column).Make(most_rows);
}

}  // namespace gpuprof
