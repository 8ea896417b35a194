// A rule of the advice is a file in this folder that defines a RuleSpec, and a line in advice.cc.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "viewer-export/derive/host_calls.h"

namespace gpuprof::advice {

// A rule need not sort its findings, nor leave out those that cost little.
struct Finding {
  Name site;            // May be empty.
  uint64_t cost;        // The time at stake, as docs/advice.md defines it for the rule.
  std::string message;  // The evidence, then what to try.
};

// Other tools often take no samples, so in their files a time without one proves nothing.
inline bool IsImported(Facts& facts) {
  const std::vector<Trace>& traces = facts.Need({}).run.traces;
  return !traces.empty() && traces.front().process.IsImported();
}
inline constexpr std::string_view kNotInImportedFile =
    "The file has no CPU sample there. `gpuprof record` shows what the thread does meanwhile.";

// It sees no events. Its constructor may ask for facts, and it gets each process's HostCalls.
class Rule {
 public:
  virtual ~Rule() = default;

  virtual void OnHostCall(const HostCall& /*call*/) {}
  virtual void EndProcess() {}  // After its last call.
  // As for a Fact, if it keeps anything.
  virtual void Merge(Rule& /*other*/) {}
  virtual void Serialise(Archive& /*archive*/) {}
  // After all ranks have ended.
  virtual std::vector<Finding> Findings() const = 0;
};

struct RuleSpec {
  std::string_view name;
  std::unique_ptr<Rule> (*make)(Facts& facts);
};

template <typename Wanted>
std::unique_ptr<Rule> MakeRule([[maybe_unused]] Facts& facts) {
  if constexpr (std::is_default_constructible_v<Wanted>) {
    return std::make_unique<Wanted>();
  } else {
    return std::make_unique<Wanted>(facts);
  }
}

// Gives a finding for each site at which something keeps happening. Evidence has these members:
//   static constexpr uint64_t kFewest;  // A process whose count is lower is left out.
//   uint64_t count, cost;
//   void Merge(const Evidence&);
//   std::string Message() const;
// State is what the rule remembers within one process.
template <typename Evidence, typename State>
class SiteRule : public Rule {
 public:
  void Merge(Rule& other) override {
    for (const auto& [site, evidence] : std::exchange(static_cast<SiteRule&>(other).all_, {})) {
      all_[site].Merge(evidence);
    }
  }

  void Serialise(Archive& archive) override { archive(all_); }

  std::vector<Finding> Findings() const override {
    std::vector<Finding> findings;
    findings.reserve(all_.size());
    for (const auto& [site, evidence] : all_) {
      findings.push_back({site, evidence.cost, evidence.Message()});
    }
    return findings;
  }

 protected:
  Evidence& At(Name site) { return of_process_[site]; }
  // Adds what `state_` still holds after a process's last call.
  virtual void Settle() {}

  State state_{};

 private:
  // Counting by process keeps what each of many ranks does once from looking like a loop.
  void EndProcess() final {
    Settle();
    state_ = {};
    for (const auto& [site, evidence] : std::exchange(of_process_, {})) {
      if (evidence.count >= Evidence::kFewest) all_[site].Merge(evidence);
    }
  }

  std::unordered_map<Name, Evidence> of_process_, all_;
};

template <typename State>
using ByThread = std::unordered_map<ThreadSerial, State>;

}  // namespace gpuprof::advice
