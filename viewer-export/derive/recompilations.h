// Finds the lines that compile again after their warm-up.
//
// A line is warm once it has compiled and the thread has then gone on to other work. One that is
// not in use in the second half of the thread's later life only sets the program up.
#pragma once

#include <map>
#include <vector>

#include "viewer-export/derive/thread_states.h"

namespace gpuprof {

class Recompilations final : public Fact {
 public:
  struct Late {
    uint64_t time = 0, count = 0;
    Name library;

    auto operator<=>(const Late&) const = default;
  };

  explicit Recompilations(Facts& facts) : states_(facts.Get<ThreadStates>()) {}

  // By site, for the thread that spent the most time there.
  const std::map<Name, Late>& Sites() const { return sites_; }

  void Begin(const TraceContext& /*context*/) override { states_.Demand(); }
  void OnSample(const Sample& sample) override;
  void End() override;
  void ForgetTrace() override { is_sampled_ = {}; }
  void Merge(Fact& other) override;
  void Serialise(Archive& archive) override { archive(sites_); }

 private:
  bool Compiles();

  ThreadStates& states_;
  std::vector<bool> is_sampled_;  // By StackId.
  std::map<Name, Late> sites_;
};

}  // namespace gpuprof
