#include "viewer-export/derive/end_order.h"

#include <algorithm>

namespace gpuprof {

void EndOrder::Use(size_t handler) {
  if (open_.empty()) return;
  open_.back().insert(handler);
  open_.back().insert(handlers_[handler].uses.begin(), handlers_[handler].uses.end());
}

void EndOrder::UseAll() {
  for (size_t i = 0; i < handlers_.size(); ++i) open_.back().insert(i);
}

std::vector<size_t> EndOrder::Close(bool is_shared) {
  const std::set<size_t>& uses = open_.back();
  const auto is_contested = [&](size_t fact) {
    return !handlers_[fact].is_shared && uses.contains(fact);
  };
  std::vector<size_t> earlier;
  for (size_t i = 0; i < handlers_.size(); ++i) {
    if (uses.contains(i) || std::ranges::any_of(handlers_[i].uses, is_contested))
      earlier.push_back(i);
  }
  handlers_.push_back({std::move(open_.back()), is_shared});
  open_.pop_back();
  Use(handlers_.size() - 1);
  return earlier;
}

}  // namespace gpuprof
