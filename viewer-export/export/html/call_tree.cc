#include "viewer-export/export/html/call_tree.h"

#include <fmt/core.h>

#include <algorithm>
#include <functional>
#include <nlohmann/json.hpp>
#include <queue>
#include <unordered_map>

namespace gpuprof::html {
namespace {

constexpr size_t kMostNodes = 4000, kDeepest = 256, kLinesPerNode = 3;

// Numbers names, so that the page holds each once.
class NameList {
 public:
  size_t IndexOf(Name name) {
    const auto [entry, is_new] = indices_.try_emplace(name, names_.size());
    if (is_new) names_.push_back(name);
    return entry->second;
  }

  Json ToJson() const {
    Json names = Json::array();
    for (const Name name : names_) names.push_back(Code(name.View()));
    return names;
  }

 private:
  std::unordered_map<Name, size_t> indices_;
  std::vector<Name> names_;
};

template <typename Times>
auto LargestOf(const Times& times, size_t most) {
  using Entry = std::pair<typename Times::key_type, uint64_t>;
  std::vector<Entry> largest(times.begin(), times.end());
  std::ranges::stable_sort(largest, std::greater(), &Entry::second);
  largest.resize(std::min(most, largest.size()));
  return largest;
}

}  // namespace

void CallTree::Add(const Stack& stack, const Site& site, uint64_t time) {
  if (time == 0) return;
  uint32_t at = 0;
  nodes_[0].time += time;
  for (const StackFrame& frame : stack) {
    const Name name = NameWithLine(frame);
    at = nodes_[at].children.try_emplace(name, nodes_.size()).first->second;
    if (at == nodes_.size()) nodes_.push_back({name});
    Node& node = nodes_[at];
    node.time += time;
    node.is_user_code |= frame.is_user_code;
    // A Python frame has its line in its name.
    if (frame.line != 0 && !frame.is_python) node.lines[{frame.file, frame.line}] += time;
  }
  sites_[FunctionName(stack.back())][site] += time;
}

CallTree::MainSite CallTree::MainSiteOf(Name function) const {
  const auto sites = sites_.find(function);
  if (sites == sites_.end()) return {};
  const auto [site, time] = LargestOf(sites->second, 1)[0];
  double whole = 0;
  for (const auto& entry : sites->second) whole += static_cast<double>(entry.second);
  if (site.text == function || site.is_placeholder) return {};
  return {site.text, static_cast<double>(time) / whole};
}

std::vector<CallTree::Kept> CallTree::Largest() const {
  const auto is_smaller = [&](const Kept& a, const Kept& b) {
    const Node &first = nodes_[a.node], &second = nodes_[b.node];
    return std::tie(first.time, b.parent, second.name) <
           std::tie(second.time, a.parent, first.name);
  };
  std::priority_queue<Kept, std::vector<Kept>, decltype(is_smaller)> candidates(is_smaller);
  std::vector<Kept> kept;
  for (candidates.push({}); !candidates.empty() && kept.size() <= kMostNodes;) {
    const auto place = static_cast<uint32_t>(kept.size());
    const Kept next = kept.emplace_back(candidates.top());
    candidates.pop();
    if (next.depth == kDeepest) continue;
    for (const auto& [name, child] : nodes_[next.node].children) {
      candidates.push({child, place, next.depth + 1});
    }
  }
  return kept;
}

Json CallTree::ToJson() const {
  const std::vector<Kept> kept = Largest();
  // The time of each kept node's children that are not kept.
  std::vector<uint64_t> left_out(kept.size());
  for (size_t i = 0; i < kept.size(); ++i) {
    for (const auto& [name, child] : nodes_[kept[i].node].children)
      left_out[i] += nodes_[child].time;
    if (i != 0) left_out[kept[i].parent] -= nodes_[kept[i].node].time;
  }
  NameList names;
  Json nodes = Json::array();
  for (size_t i = 0; i < kept.size(); ++i) {
    const Node& node = nodes_[kept[i].node];
    const size_t name = names.IndexOf(node.name);
    Json lines = Json::array();
    for (const auto& [line, time] : LargestOf(node.lines, kLinesPerNode)) {
      const std::string_view path = line.first.View();
      const Name place(fmt::format("{}:{}", path.substr(path.rfind('/') + 1), line.second));
      lines.push_back({names.IndexOf(place), time});
    }
    nodes.push_back({kept[i].parent, name, node.time, left_out[i], node.is_user_code ? 1 : 0,
                     std::move(lines)});
  }
  return {{"name", name_},
          {"omittedNodes", nodes_.size() - kept.size()},
          {"nodes", std::move(nodes)},
          {"names", names.ToJson()}};
}

}  // namespace gpuprof::html
