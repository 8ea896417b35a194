// Folded stacks, for flame graph tools: CPU time by sampled stack, and GPU time by launch stack.
#include "viewer-export/export/stacks/folded.h"

#include <array>
#include <map>
#include <unordered_map>

#include "viewer-export/export/escape.h"
#include "viewer-export/export/exporter.h"
#include "viewer-export/symbols/operation_names.h"
#include "viewer-export/symbols/stack_names.h"

namespace gpuprof {
namespace {

// One file shows either one run, or two side by side.
enum class Side : uint8_t { kBefore, kAfter };
enum class Form : uint8_t { kPlain, kDifferential };

// Flame graph tools would take a number at the end of a name for the first of two weights.
std::string WithoutLooseNumber(std::string frame) {
  const size_t last = frame.find_last_not_of(' ');
  const size_t space = frame.find_last_not_of("0123456789.", last);
  if (space < last && frame[space] == ' ') frame[space] = '_';
  return frame;
}

// Weights by path of function names, which merges native stacks that differ only in their lines.
class FlameTree {
 public:
  static constexpr uint32_t kRoot = 0;

  explicit FlameTree(Form form) : form_(form) {}

  uint32_t Child(uint32_t parent, Name function) {
    const auto [folded, is_new_name] = folded_.try_emplace(function);
    if (is_new_name) folded->second = Name(WithoutLooseNumber(FoldedFrame(function.View())));
    const auto [child, is_new] = children_.try_emplace({parent, folded->second}, weights_.size());
    if (is_new) weights_.emplace_back();
    return child->second;
  }

  uint32_t Path(const Stack& stack) {
    uint32_t node = kRoot;
    const auto name_of = form_ == Form::kPlain ? NameWithLine : FunctionName;
    for (const StackFrame& frame : stack) node = Child(node, name_of(frame));
    return node;
  }

  void Add(uint32_t node, Side side, uint64_t weight) {
    weights_[node][static_cast<size_t>(side)] += weight;
  }

  // Depth first and in order of name, without recursion: inlining can make stacks very deep.
  void Write(Output& output) const {
    struct Level {
      uint32_t node;
      Children::const_iterator next;
      size_t prefix_size;
    };
    std::string line;
    std::vector<Level> levels{{kRoot, children_.begin(), 0}};
    while (!levels.empty()) {
      Level& level = levels.back();
      if (level.next == children_.end() || level.next->first.first != level.node) {
        levels.pop_back();
        continue;
      }
      const auto& [key, node] = *level.next++;
      line.resize(level.prefix_size);
      line += key.second.View();
      if (const auto [before, after] = weights_[node]; before != 0 || after != 0) {
        output << line << ' ' << before;
        if (form_ == Form::kDifferential) output << ' ' << after;
        output << '\n';
      }
      line += ';';
      levels.push_back({node, children_.lower_bound({node, Name()}), line.size()});
    }
    output.Finish();
  }

 private:
  using Children = std::map<std::pair<uint32_t, Name>, uint32_t>;

  Form form_;
  Children children_;
  std::vector<std::array<uint64_t, 2>> weights_{{0, 0}};
  std::unordered_map<Name, Name> folded_;
};

class StackFolder : public Observer {
 public:
  explicit StackFolder(Form form) : cpu_(form), gpu_(form) {}

  void Read(const StackSource& source, Side side) {
    side_ = side;
    for (const TraceFile& trace : source.traces)
      ReadTrace(trace, source.reading, {this}, source.notes);
  }

  const FlameTree& Cpu() const { return cpu_; }
  const FlameTree& Gpu() const { return gpu_; }

 private:
  void Begin(const TraceContext& trace) override {
    stacks_ = &trace.stacks;
    operation_names_ = {};
    sample_nodes_.clear();
    launch_nodes_.clear();
  }

  void OnSample(const Sample& sample) override {
    cpu_.Add(unsampled_, side_, sample.unsampled);
    if (!sample.HasStack()) return;
    uint32_t& node = sample_nodes_[sample.stack];
    if (node == FlameTree::kRoot) node = cpu_.Path(stacks_->OfSample(sample.stack));
    cpu_.Add(node, side_, sample.sampled);
  }

  void OnOperation(const Operation& operation, const Call* launch) override {
    const Caller caller = Caller::Of(operation, launch);
    gpu_.Add(gpu_.Child(caller.label == nullptr ? no_launch_ : NodeOf(caller),
                        operation_names_.Of(operation)),
             side_, operation.end - operation.start);
  }

  uint32_t NodeOf(const Caller& caller) {
    uint32_t& node = launch_nodes_[uint64_t{caller.label->index} << 32 | caller.stack];
    if (node == FlameTree::kRoot) node = gpu_.Path(stacks_->OfCall(caller.stack, *caller.label));
    return node;
  }

  Side side_ = Side::kBefore;
  FlameTree cpu_, gpu_;
  uint32_t unsampled_ = cpu_.Child(FlameTree::kRoot, Name(kUnsampledFrame));
  uint32_t no_launch_ = gpu_.Child(FlameTree::kRoot, Name(kNoLaunchFrame));

  // Of the current trace.
  StackNames* stacks_ = nullptr;
  OperationNames operation_names_;
  std::unordered_map<StackId, uint32_t> sample_nodes_;
  std::unordered_map<uint64_t, uint32_t> launch_nodes_;
};

class StacksExporter : public Exporter {
 public:
  explicit StacksExporter(const ExportJob& job) : job_(job) {}

  std::vector<Observer*> Observers() override { return {&folder_}; }

  void Finish(const Notes& /*notes*/) override {
    folder_.Cpu().Write(*job_.open("stacks.txt"));
    folder_.Gpu().Write(*job_.open("gpu_stacks.txt"));
  }

 private:
  const ExportJob& job_;
  StackFolder folder_{Form::kPlain};
};

}  // namespace

void WriteStackDiff(const StackSource& before, const StackSource& after, Output& cpu, Output& gpu) {
  StackFolder folder(Form::kDifferential);
  folder.Read(before, Side::kBefore);
  folder.Read(after, Side::kAfter);
  folder.Cpu().Write(cpu);
  folder.Gpu().Write(gpu);
}

std::unique_ptr<Exporter> MakeStacksExporter(const ExportJob& job) {
  return std::make_unique<StacksExporter>(job);
}

}  // namespace gpuprof
