// Folded stacks, for flame graph tools: CPU time by sampled stack, GPU time by launch stack, and
// wall time by stack and state.
#include "viewer-export/export/stacks/folded.h"

#include <array>
#include <map>
#include <unordered_map>

#include "viewer-export/derive/stack_weights.h"
#include "viewer-export/export/escape.h"
#include "viewer-export/export/exporter.h"

namespace gpuprof {

extern const FormatSpec kStacksFormat;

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
  explicit FlameTree(Form form) : form_(form) {}

  void Add(const Stack& stack, Side side, uint64_t weight) {
    uint32_t node = kRoot;
    const auto name_of = form_ == Form::kPlain ? NameWithLine : FunctionName;
    for (const StackFrame& frame : stack) node = Child(node, name_of(frame));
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
  static constexpr uint32_t kRoot = 0;
  using Children = std::map<std::pair<uint32_t, Name>, uint32_t>;

  uint32_t Child(uint32_t parent, Name function) {
    const auto [folded, is_new_name] = folded_.try_emplace(function);
    if (is_new_name) folded->second = Name(WithoutLooseNumber(FoldedFrame(function.View())));
    const auto [child, is_new] = children_.try_emplace({parent, folded->second}, weights_.size());
    if (is_new) weights_.emplace_back();
    return child->second;
  }

  Form form_;
  Children children_;
  std::vector<std::array<uint64_t, 2>> weights_{{0, 0}};
  std::unordered_map<Name, Name> folded_;
};

struct FlameTrees {
  explicit FlameTrees(Form form) : cpu(form), gpu(form) {}

  FlameTree cpu, gpu;
};

class StackFolder : public Observer {
 public:
  StackFolder(Facts& facts, FlameTrees& trees, Side side)
      : samples_(facts.Get<SampleWeights>(false)),
        launches_(facts.Get<LaunchWeights>()),
        trees_(trees),
        side_(side) {
    facts.Attach(*this);
  }

  void End() override {
    samples_.ForEach(
        [&](const SampledStack& s) { trees_.cpu.Add(s.frames, side_, s.weight.time); });
    launches_.ForEach(
        [&](const LaunchStack& s) { trees_.gpu.Add(s.frames, side_, s.weight.time); });
  }

 private:
  const SampleWeights& samples_;
  const LaunchWeights& launches_;
  FlameTrees& trees_;
  Side side_;
};

void Fold(const StackSource& source, Side side, FlameTrees& trees) {
  Facts facts(source.job);
  StackFolder folder(facts, trees, side);
  facts.ReadInOrder(source.job.share, source.notes);
}

class StacksExporter : public Exporter, public Observer {
 public:
  StacksExporter(Facts& facts, const ExportRequest& request)
      : request_(request), folder_(facts, trees_, Side::kBefore), wall_(facts.Get<WallWeights>()) {
    facts.Attach(*this);
  }

  void End() override {
    wall_.ForEach([&](const WallStack& s) { wall_tree_.Add(s.frames, Side::kBefore, s.time); });
  }

  void Finish(const Notes& /*notes*/) override {
    trees_.cpu.Write(*request_.open(kStacksFormat, "stacks.txt"));
    trees_.gpu.Write(*request_.open(kStacksFormat, "gpu_stacks.txt"));
    wall_tree_.Write(*request_.open(kStacksFormat, "wall_stacks.txt"));
  }

 private:
  const ExportRequest& request_;
  FlameTrees trees_{Form::kPlain};
  FlameTree wall_tree_{Form::kPlain};
  StackFolder folder_;
  const WallWeights& wall_;
};

}  // namespace

void WriteStackDiff(const StackSource& before, const StackSource& after, Output& cpu, Output& gpu) {
  FlameTrees trees(Form::kDifferential);
  Fold(before, Side::kBefore, trees);
  Fold(after, Side::kAfter, trees);
  trees.cpu.Write(cpu);
  trees.gpu.Write(gpu);
}

constexpr FormatSpec kStacksFormat{.name = "stacks",
                                   .is_default = true,
                                   .needs = [](const SummaryOptions&) { return Passes(); },
                                   .make = MakeExporter<StacksExporter>};

}  // namespace gpuprof
