#include <fmt/core.h>

#include <algorithm>

#include "viewer-export/derive/stack_weights.h"
#include "viewer-export/reports/common/grouped_report.h"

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
    return {Column{"self_samples", Unit::kNumber}.Expendable(1),
            Column{"total_samples", Unit::kNumber}.Expendable(2),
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
  CpuReport(Facts& facts, const RowOptions& options)
      : GroupedReport(facts, options, {{"name", Unit::kCode}}, "self_ns"),
        samples_(options.by_step ? facts.Get<SampleWeights>(options.by_thread, true)
                                 : facts.Get<SampleWeights>(options.by_thread)) {}

  void End() override {
    samples_.ForEach([&](const SampledStack& stack) { Add(stack); });
  }

  // A thread's rate may change as it runs, so only the mean can be told.
  Table Tabulate(const TableOptions& options) override {
    CpuTime sampled;
    for (const auto& [key, row] : Values()) {
      if (row.self.samples != 0) sampled.Add(row.self);
    }
    Table table = GroupedReport::Tabulate(options);
    if (sampled.time != 0) {
      table.footnote =
          fmt::format("From {} sample{}, taken at {:.0f} Hz on average.", sampled.samples,
                      sampled.samples == 1 ? "" : "s", 1e9 * sampled.samples / sampled.time);
    }
    return table;
  }

 private:
  void Add(const SampledStack& stack) {
    const CpuTime time{stack.weight.count, stack.weight.time};
    const auto row_of = [&](const StackFrame& frame) {
      return &At({FunctionName(frame)}, {.tid = stack.tid,
                                         .sampled_stack = stack.id,
                                         .time = stack.step_start,
                                         .module = ModuleOf(frame)});
    };
    std::vector<Function*> functions;
    for (const StackFrame& frame : stack.frames) functions.push_back(row_of(frame));
    functions.back()->self.Add(time);
    // A recursive function counts once.
    std::ranges::sort(functions);
    functions.erase(std::unique(functions.begin(), functions.end()), functions.end());
    for (Function* function : functions) function->total.Add(time);
  }

  const SampleWeights& samples_;
};

}  // namespace

extern constexpr ReportSpec kCpuReport{"cpu", "CPU time by function", GetReport<CpuReport>};

}  // namespace gpuprof
