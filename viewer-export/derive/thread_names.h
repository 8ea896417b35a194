// The names of a job's threads, for the tables that are split by thread.
#pragma once

#include <map>

#include "viewer-export/derive/facts.h"

namespace gpuprof {

class ThreadNames final : public Fact {
 public:
  explicit ThreadNames(Facts& /*facts*/) {}

  // Empty if it has none, or if threads of several hosts have this id and differ.
  Name Of(Tid tid) const {
    const auto found = names_.find(tid);
    return found != names_.end() ? found->second : Name();
  }

  void Begin(const TraceContext& context) override { own_ = &context.names; }
  void End() override {
    for (const auto* some : {&own_->threads, &own_->thread_aliases}) {
      for (const auto& [tid, name] : *some) Add(tid, own_->OfThread(tid));
    }
  }
  void Merge(Fact& other) override {
    for (const auto& [tid, name] : static_cast<ThreadNames&>(other).names_) Add(tid, name);
  }
  void Serialise(Archive& archive) override { archive(names_); }

 private:
  void Add(Tid tid, Name name) {
    Name& known = names_.try_emplace(tid, name).first->second;
    if (known != name) known = Name();
  }

  const TrackNames* own_ = nullptr;
  std::map<Tid, Name> names_;
};

}  // namespace gpuprof
