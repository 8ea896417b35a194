// Runs the rules in advice/, and keeps the findings that are worth a reader's time.
#include "viewer-export/reports/advice/rule.h"

namespace gpuprof {
namespace advice {

// Each is defined in the file named after its rule.
using MakeRule = std::unique_ptr<Rule>();
MakeRule MakeTinyCopiesRule, MakePageableCopiesRule, MakeSyncCopiesRule, MakeNeedlessSyncRule,
    MakeLaunchBoundRule, MakeAllocationInLoopRule, MakeGpuGapsRule, MakeStragglerRule;

namespace {

struct RuleSpec {
  std::string_view name;
  MakeRule* make;
  std::string_view report;  // That it wraps, if it is a ReportRule.
};
constexpr RuleSpec kRules[] = {
    {"tiny-copies", MakeTinyCopiesRule},   {"pageable-copies", MakePageableCopiesRule},
    {"sync-copies", MakeSyncCopiesRule},   {"needless-sync", MakeNeedlessSyncRule},
    {"launch-bound", MakeLaunchBoundRule}, {"allocation-in-loop", MakeAllocationInLoopRule},
    {"gpu-gaps", MakeGpuGapsRule, "idle"}, {"straggler", MakeStragglerRule, "ranks"},
};

// A finding must cost this much, and this share of the time for which the GPU was in use.
constexpr uint64_t kLeastCost = 1'000'000;
constexpr uint64_t kLeastPercent = 1;

class AdviceReport : public Report {
 public:
  AdviceReport() {
    for (const RuleSpec& spec : kRules) {
      inputs_.push_back(&rules_.emplace_back(spec.make())->Input());
    }
  }

  void Begin(const TraceContext& trace) override {
    steps_ = std::make_unique<Steps>(trace);
    Forward(&Observer::Begin, trace);
  }
  void OnRange(const Range& range) override { Forward(&Observer::OnRange, range); }
  void OnOperator(const TorchOperator& op) override { Forward(&Observer::OnOperator, op); }
  void OnMemoryChange(const MemoryChange& change) override {
    Forward(&Observer::OnMemoryChange, change);
  }
  void OnMark(const Mark& mark) override { Forward(&Observer::OnMark, mark); }
  void OnCall(const Call& call) override {
    steps_->AddCall(call);
    Forward(&Observer::OnCall, call);
  }
  void OnCommunication(const Communication& communication) override {
    if (communication.call.label->api == format::Api::kMpi) steps_->AddMpiCall(communication.call);
    Forward(&Observer::OnCommunication, communication);
  }
  void OnPolls(const Polls& polls) override { Forward(&Observer::OnPolls, polls); }
  void OnQueries(const Polls& queries) override { Forward(&Observer::OnQueries, queries); }
  void OnWait(const Call& wait) override { Forward(&Observer::OnWait, wait); }
  void OnSample(const Sample& sample) override { Forward(&Observer::OnSample, sample); }
  void OnOperation(const Operation& operation, const Call* launch) override {
    steps_->AddOperation(operation, launch);
    Forward(&Observer::OnOperation, operation, launch);
  }
  void OnUnreportedLaunch(const Call& launch) override {
    steps_->AddUnreportedLaunch(launch);
    Forward(&Observer::OnUnreportedLaunch, launch);
  }
  void End() override {
    gpu_span_ += steps_->GpuSpan();
    std::exchange(steps_, nullptr)->Deliver([&](const Step& step) {
      for (const auto& rule : rules_) rule->OnStep(step);
    });
    Forward(&Observer::End);
  }
  void EndRank() override { Forward(&Observer::EndRank); }

  void Merge(Report& other) override {
    auto& theirs = static_cast<AdviceReport&>(other);
    gpu_span_ += std::exchange(theirs.gpu_span_, 0);
    for (size_t i = 0; i < rules_.size(); ++i) rules_[i]->Merge(*theirs.rules_[i]);
  }

  void Carry(Archive& archive) override {
    archive(gpu_span_);
    for (const auto& rule : rules_) rule->Carry(archive);
  }

  void ExpectTable(std::string_view name) override {
    for (size_t i = 0; i < rules_.size(); ++i) {
      if (kRules[i].report == name) std::erase(inputs_, &rules_[i]->Input());
    }
  }
  void OnTable(const Table& table) override {
    for (size_t i = 0; i < rules_.size(); ++i) {
      if (kRules[i].report == table.name) dynamic_cast<ReportRule&>(*rules_[i]).UseTable(table);
    }
  }

  Table Finish() override {
    Table table{.columns = {{"rule", Unit::kText},
                            {"site", Unit::kCode},
                            {"cost_ns", Unit::kNanoseconds},
                            {"message", Unit::kText}}};
    const uint64_t least = std::max(kLeastCost, std::exchange(gpu_span_, 0) / 100 * kLeastPercent);
    for (size_t i = 0; i < rules_.size(); ++i) {
      for (const Finding& finding : rules_[i]->Finish()) {
        if (finding.cost < least) continue;
        table.rows.push_back(
            {Name(kRules[i].name), TextCell(finding.site), finding.cost, Name(finding.message)});
      }
    }
    return table;
  }

 private:
  template <typename Method, typename... Arguments>
  void Forward(Method method, const Arguments&... arguments) {
    for (Observer* input : inputs_) (input->*method)(arguments...);
  }

  std::vector<std::unique_ptr<Rule>> rules_;  // In the order of kRules.
  std::vector<Observer*> inputs_;
  std::unique_ptr<Steps> steps_;
  uint64_t gpu_span_ = 0;
};

}  // namespace
}  // namespace advice

std::unique_ptr<Report> MakeAdviceReport(const ReportOptions&) {
  return std::make_unique<advice::AdviceReport>();
}

}  // namespace gpuprof
