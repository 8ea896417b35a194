// Compares each slow request of a process with its typical ones, to find the cause and the culprit.
#pragma once

#include "viewer-export/derive/serving/slow_requests.h"

namespace gpuprof::serving {

class Explainer {
 public:
  explicit Explainer(const Stints& stints) : stints_(stints), typical_(stints.Doings()) {}

  // All of these come first.
  void AddTypical(const Shares& shares);
  // Fills in the parts and the cause. Requests come as they end.
  void Explain(const Shares& shares, SlowRequest& slow);

 private:
  struct Excess {
    int64_t time = 0, typical = 0, own = 0;
    std::pair<int64_t, DoingId> largest{};
  };

  Cause CauseOf(DoingId id) const;
  std::map<Cause, Excess> ExcessesOf(const Shares& shares) const;
  void Blame(const Shares& shares, const Cause& cause, bool is_own, SlowRequest& slow) const;
  void Inherit(SlowRequest& slow) const;

  const Stints& stints_;
  std::vector<int64_t> typical_;  // By DoingId, summed over the next.
  int64_t typical_count_ = 0;
  std::map<RequestNumber, SlowRequest> recent_;
};

}  // namespace gpuprof::serving
