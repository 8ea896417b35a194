#include "viewer-export/derive/graph/cost.h"

#include <algorithm>
#include <numeric>
#include <string>

#include "viewer-export/base/strong_type.h"

namespace gpuprof {
namespace {

constexpr std::string_view kKindNames[] = {"host", "launch", "kernel", "copy", "comm", "unknown"};

std::vector<std::string_view> EntriesOf(Name list) {
  std::vector<std::string_view> entries;
  for (std::string_view rest = list.View(); !rest.empty();) {
    rest.remove_prefix(entries.emplace_back(rest.substr(0, rest.find(Cost::kEndOfEntry))).size() +
                       1);
  }
  return entries;
}

}  // namespace

std::string_view KindName(PathKind kind) { return kKindNames[Raw(kind)]; }

std::optional<PathKind> KindNamed(std::string_view name) {
  const auto* found = std::ranges::find(kKindNames, name);
  if (found == std::end(kKindNames)) return std::nullopt;
  return static_cast<PathKind>(found - kKindNames);
}

size_t Cost::Hash::operator()(const Cost& cost) const {
  size_t hash = 16 * Raw(cost.form) + Raw(cost.state);
  for (const uint64_t part : {cost.name.Id(), cost.site.Id(), cost.callers.Id(), cost.callee.Id(),
                              cost.ranges.Id(), cost.targets}) {
    hash = hash * 1'000'003 + part;
  }
  return hash;
}

Name Cost::ShownSite() const {
  return is_before ? Name(std::string(site.View()) + " [before]") : site;
}

std::vector<std::string_view> Cost::Callers() const { return EntriesOf(callers); }

std::vector<std::string_view> Cost::Ranges() const { return EntriesOf(ranges); }

CostTable::CostTable() { Intern({.name = Name("[not recorded]")}); }

CostId CostTable::Intern(const Cost& cost) {
  const auto [found, is_new] = ids_.try_emplace(cost, costs_.size());
  if (is_new) {
    costs_.push_back(cost);
    uses_.emplace_back();
  }
  return found->second;
}

std::vector<CostId> CostTable::Merge(const CostTable& other) {
  std::vector<CostId> ids;
  for (CostId theirs = 0; theirs < other.Size(); ++theirs) {
    const CostId id = ids.emplace_back(Intern(other[theirs]));
    uses_[id].Add(other.uses_[theirs]);
  }
  return ids;
}

std::vector<CostId> CostTable::Sort() {
  std::vector<CostId> order(Size());
  std::iota(order.begin(), order.end(), 0);
  std::sort(order.begin(), order.end(), [&](CostId a, CostId b) { return costs_[a] < costs_[b]; });
  CostTable sorted;
  for (const CostId id : order) sorted.Intern(costs_[id]);
  std::vector<CostId> ids = sorted.Merge(*this);
  *this = std::move(sorted);
  return ids;
}

void CostTable::Serialise(Archive& archive) {
  archive(costs_, uses_);
  for (CostId id = 0; id < Size(); ++id) ids_[costs_[id]] = id;
}

}  // namespace gpuprof
