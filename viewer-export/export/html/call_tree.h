#pragma once

#include <cstdint>
#include <map>
#include <string_view>
#include <utility>
#include <vector>

#include "viewer-export/export/html/data.h"
#include "viewer-export/symbols/stack_names.h"

namespace gpuprof::html {

// Time by path of functions, as in a stack file, and within each function by source line.
class CallTree {
 public:
  struct MainSite {
    Name site;
    double share;
  };

  explicit CallTree(std::string_view name) : name_(name) {}

  bool Empty() const { return nodes_[0].time == 0; }
  void Add(const Stack& stack, const Site& site, uint64_t time);
  // The site with the most time among the stacks that end in `function`; empty if it has no line.
  MainSite MainSiteOf(Name function) const;
  // Only the largest nodes. The rest are counted, and their time stays in the graph.
  Json ToJson() const;

 private:
  using Line = std::pair<Name, uint32_t>;
  struct Node {
    Name name;
    bool is_user_code = false;
    uint64_t time = 0;
    std::map<Name, uint32_t> children;
    std::map<Line, uint64_t> lines;
  };
  struct Kept {
    uint32_t node, parent, depth;  // `parent` is a place among those that are kept.
  };

  std::vector<Kept> Largest() const;

  std::string_view name_;
  std::vector<Node> nodes_{1};
  std::map<Name, std::map<Site, uint64_t>> sites_;  // By innermost function.
};

}  // namespace gpuprof::html
