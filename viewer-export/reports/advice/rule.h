// A rule of the advice is a file in this folder and a line in the table of ../advice.cc.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "viewer-export/derive/host_calls.h"
#include "viewer-export/reports/common/report.h"

namespace gpuprof::advice {

// A rule need not sort its findings, nor leave out those that cost little.
struct Finding {
  Name site;            // May be empty.
  uint64_t cost;        // The time at stake, as docs/advice.md defines it for the rule.
  std::string message;  // The evidence, then what to try.
};

class Rule {
 public:
  virtual ~Rule() = default;

  // Receives every event, and EndRank.
  virtual Observer& Input() = 0;
  // Steps come after a trace's events, and before its End.
  virtual void OnStep(const Step& /*step*/) {}
  // As for a Report.
  virtual void Merge(Rule& other) = 0;
  virtual void Carry(Archive& archive) = 0;
  virtual std::vector<Finding> Finish() = 0;
};

// Draws findings from the finished table of a report, whose rows are neither sorted nor limited.
class ReportRule final : public Rule {
 public:
  using Interpret = std::vector<Finding> (*)(const Table& table);

  ReportRule(std::unique_ptr<Report> report, Interpret interpret)
      : report_(std::move(report)), interpret_(interpret) {}

  Observer& Input() override { return *report_; }
  void Merge(Rule& other) override { report_->Merge(*static_cast<ReportRule&>(other).report_); }
  void Carry(Archive& archive) override { report_->Carry(archive); }
  std::vector<Finding> Finish() override {
    std::optional<std::vector<Finding>> known = std::exchange(findings_, std::nullopt);
    return known ? std::move(*known) : interpret_(report_->Finish());
  }

  // In place of its own report's, which then needs no input.
  void UseTable(const Table& table) { findings_ = interpret_(table); }

 private:
  std::unique_ptr<Report> report_;
  Interpret interpret_;
  std::optional<std::vector<Finding>> findings_;
};

// Gives a finding for each site at which something keeps happening. Evidence has these members:
//   static constexpr uint64_t kFewest;  // A process whose count is lower is left out.
//   uint64_t count, cost;
//   void Merge(const Evidence&);
//   std::string Message() const;
// State is what the rule remembers within one process.
template <typename Evidence, typename State>
class SiteRule : public Rule, private Observer {
 public:
  Observer& Input() override { return *this; }

  void Merge(Rule& other) override {
    for (const auto& [site, evidence] : std::exchange(static_cast<SiteRule&>(other).all_, {})) {
      all_[site].Merge(evidence);
    }
  }

  void Carry(Archive& archive) override { archive(all_); }

  std::vector<Finding> Finish() override {
    std::vector<Finding> findings;
    for (const auto& [site, evidence] : std::exchange(all_, {})) {
      findings.push_back({site, evidence.cost, evidence.Message()});
    }
    return findings;
  }

 protected:
  Evidence& At(Name site) { return of_process_[site]; }
  // After a process's last step.
  virtual void EndProcess() {}

  State state_{};

 private:
  // Counting by process keeps what each of many ranks does once from looking like a loop.
  void End() override {
    EndProcess();
    state_ = {};
    for (const auto& [site, evidence] : std::exchange(of_process_, {})) {
      if (evidence.count >= Evidence::kFewest) all_[site].Merge(evidence);
    }
  }

  std::unordered_map<Name, Evidence> of_process_, all_;
};

template <typename State>
using ByThread = std::unordered_map<uint64_t, State>;

}  // namespace gpuprof::advice
