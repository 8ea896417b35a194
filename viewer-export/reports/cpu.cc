#include <algorithm>

#include "viewer-export/derive/grouping.h"
#include "viewer-export/symbols/stack_names.h"

namespace gpuprof {
namespace {

struct CpuTime {
  uint64_t samples = 0;
  uint64_t time = 0;

  void Add(const CpuTime& other) {
    samples += other.samples;
    time += other.time;
  }
};

struct Function {
  CpuTime self, total;

  static std::vector<Column> Columns() {
    return {{"self_samples", Unit::kNumber, 1},
            {"total_samples", Unit::kNumber, 2},
            {"self_ns", Unit::kNanoseconds},
            {"total_ns", Unit::kNanoseconds},
            {"percent", Unit::kPercent}};
  }
  void Merge(const Function& other) {
    self.Add(other.self);
    total.Add(other.total);
  }
  uint64_t Weight() const { return self.time; }
  void AppendTo(Row& row, double percent) const {
    row.insert(row.end(), {self.samples, total.samples, self.time, total.time, percent});
  }
};

class CpuReport : public GroupedReport<Function> {
 public:
  explicit CpuReport(const ReportOptions& options)
      : GroupedReport(options, {{"name", Unit::kCode}}), by_thread_(options.by_thread) {}

  void Begin(const TraceContext& trace) override {
    GroupedReport::Begin(trace);
    names_ = &trace.stacks;
  }

  void OnSample(const Sample& sample) override {
    if (sample.HasStack()) {
      const uint64_t tid = by_thread_ ? sample.tid : 0;
      by_stack_[tid << 32 | sample.stack].Add({1, static_cast<uint64_t>(sample.sampled)});
    }
    if (sample.unsampled != 0) {
      const CpuTime time{0, static_cast<uint64_t>(sample.unsampled)};
      At({unsampled_}, {.tid = sample.tid}).Merge({time, time});
    }
  }

  void End() override {
    for (const auto& [key, time] : by_stack_) AddStack(key >> 32, static_cast<StackId>(key), time);
    by_stack_.clear();
  }

 private:
  void AddStack(uint32_t tid, StackId id, const CpuTime& time) {
    const Subject subject{.tid = tid, .sampled_stack = id};
    std::vector<Name> functions;
    for (const StackFrame& frame : names_->OfSample(id)) functions.push_back(FunctionName(frame));
    At({functions.back()}, subject).self.Add(time);
    // A recursive function counts once.
    std::ranges::sort(functions, {}, &Name::Id);
    functions.erase(std::unique(functions.begin(), functions.end()), functions.end());
    for (const Name function : functions) At({function}, subject).total.Add(time);
  }

  bool by_thread_;
  Name unsampled_{kUnsampledFrame};
  StackNames* names_ = nullptr;
  std::unordered_map<uint64_t, CpuTime> by_stack_;
};

}  // namespace

std::unique_ptr<Report> MakeCpuReport(const ReportOptions& options) {
  return std::make_unique<CpuReport>(options);
}

}  // namespace gpuprof
