// The distinct paths of nested ranges, with their totals, and the table that shows them.
#pragma once

#include <cstdint>
#include <deque>
#include <unordered_map>
#include <utility>

#include "viewer-export/reports/common/key_columns.h"

namespace gpuprof {

// The totals of the ranks that have a path.
struct RankSpread {
  uint64_t ranks = 0, min = UINT64_MAX, max = 0;
  Rank max_rank{UINT32_MAX};  // The lowest, if several are equal.

  void Merge(const RankSpread& other);
};

struct PathTotals {
  uint64_t count = 0, total = 0, self = 0, open = 0, gpu_time = 0;
  RankSpread spread;
  std::pair<CommonTime, uint64_t> first_seen{CommonTime::kMax, 0};  // With its Position's order.

  void Merge(const PathTotals& other);
};

class PathTree {
 public:
  using Id = size_t;

  // The last part of a path: a range, or the interval from one mark to another.
  struct Part {
    bool is_interval;
    Name name, until;

    auto operator<=>(const Part&) const = default;
  };

  // Each group of rows, such as a thread's, has a tree of its own. Its root is no row.
  Id Root(const RowKey& group);
  Id Child(Id parent, const Part& part);
  // The reference stays valid as the tree grows.
  PathTotals& Totals(Id id) { return nodes_[id].totals; }

  // Declares all that the tree holds to be the whole of one rank.
  void EndRank(Rank rank);
  void Merge(const PathTree& other);
  void Serialise(Archive& archive);  // Reads only into an empty tree.

  // Each row comes before its children, which are in the order of `sort_column`, or else of their
  // first appearance. A limit keeps the rows that sort first, or else the longest, and never a row
  // without its parent.
  Table ToTable(const KeyColumns& keys, std::string_view sort_column, size_t most_rows) const;

 private:
  class TableMaker;

  struct Link {
    Id parent;
    Part part;

    bool operator==(const Link&) const = default;
    struct Hash {
      size_t operator()(const Link& link) const;
    };
  };
  struct Node {
    Link link;
    const RowKey* group;  // Set for a root, which has no link.
    PathTotals totals;
  };

  std::deque<Node> nodes_;  // Parents come before their children.
  std::unordered_map<RowKey, Id, RowKey::Hash> roots_;
  std::unordered_map<Link, Id, Link::Hash> children_;
};

}  // namespace gpuprof
