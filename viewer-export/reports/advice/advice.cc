// Runs the rules in this folder, and keeps the findings that are worth a reader's time.
#include "viewer-export/reports/advice/rule.h"
#include "viewer-export/reports/common/report.h"

// Each is defined in the file named after its rule.
#define GPUPROF_RULES(X)   \
  X(kTinyCopiesRule)       \
  X(kPageableCopiesRule)   \
  X(kSyncCopiesRule)       \
  X(kNeedlessSyncRule)     \
  X(kLaunchBoundRule)      \
  X(kAllocationInLoopRule) \
  X(kGpuGapsRule)          \
  X(kStragglerRule)

namespace gpuprof {
namespace advice {

#define DECLARE(name) extern const RuleSpec name;
GPUPROF_RULES(DECLARE)

}  // namespace advice

namespace {

#define ADDRESS(name) &advice::name,  // NOLINT(bugprone-macro-parentheses): it is a name.
constexpr const advice::RuleSpec* kRules[] = {GPUPROF_RULES(ADDRESS)};

// A finding must cost this much, and this share of the time for which the GPU was in use.
constexpr uint64_t kLeastCost = 1'000'000;
constexpr uint64_t kLeastPercent = 1;

class AdviceReport : public Report {
 public:
  AdviceReport(Facts& facts, const RowOptions& /*options*/) : calls_(facts.Get<HostCalls>()) {
    for (const advice::RuleSpec* spec : kRules) rules_.push_back(spec->make(facts));
  }

  void End() override {
    gpu_span_ += calls_.GpuSpan();
    calls_.ForEach([&](const HostCall& call) {
      for (const auto& rule : rules_) rule->OnHostCall(call);
    });
    for (const auto& rule : rules_) rule->EndProcess();
  }

  void Merge(Fact& other) override {
    auto& theirs = static_cast<AdviceReport&>(other);
    gpu_span_ += theirs.gpu_span_;
    for (size_t i = 0; i < rules_.size(); ++i) rules_[i]->Merge(*theirs.rules_[i]);
  }

  void Serialise(Archive& archive) override {
    archive(gpu_span_);
    for (const auto& rule : rules_) rule->Serialise(archive);
  }

  Table Tabulate(const TableOptions& options) override {
    // By FindingColumn.
    Table table{.columns = {{"rule", Unit::kText},
                            {"site", Unit::kSite},
                            {"cost_ns", Unit::kNanoseconds},
                            {"message", Unit::kText}},
                .form = Table::Form::kFindings};
    const uint64_t least = std::max(kLeastCost, gpu_span_ / 100 * kLeastPercent);
    for (size_t i = 0; i < rules_.size(); ++i) {
      for (const advice::Finding& finding : rules_[i]->Findings()) {
        if (finding.cost < least) continue;
        table.rows.push_back(
            {Name(kRules[i]->name), TextCell(finding.site), finding.cost, Name(finding.message)});
      }
    }
    table.Order(options, "cost_ns");
    return table;
  }

 private:
  const HostCalls& calls_;
  std::vector<std::unique_ptr<advice::Rule>> rules_;  // In the order of kRules.
  uint64_t gpu_span_ = 0;
};

}  // namespace

extern constexpr ReportSpec kAdviceReport{"advice", "Advice", GetReport<AdviceReport>};

}  // namespace gpuprof
