#include "tests/replay/plan.h"

#include <algorithm>
#include <string_view>
#include <tuple>
#include <unordered_map>

namespace gpuprof::replay {
namespace {

using Action = Step::Action;
using standin::kNever;

// Steps that must keep their order, and whose times never decrease.
using Sequence = std::vector<Step>;

// Outer things first. A thing of no length comes before the longer ones that start with it only if
// `instants_first`: calls cannot nest, but such a range is inside the others.
template <typename Item>
void SortByStart(std::vector<Item>& items, bool instants_first) {
  std::ranges::stable_sort(items, {}, [&](const Item& item) {
    return std::tuple(item.start, instants_first && item.end != item.start, -item.end);
  });
}

void SequenceCalls(Process& process, Plan& plan, std::vector<Sequence>& sequences) {
  SortByStart(process.calls, true);
  std::map<ThreadIndex, std::vector<Sequence>> lanes_by_thread;
  for (size_t index = 0; index < process.calls.size(); ++index) {
    ApiCall& call = process.calls[index];
    std::vector<Sequence>& lanes = lanes_by_thread[call.thread];
    auto lane = std::ranges::find_if(
        lanes, [&](const Sequence& steps) { return steps.back().time <= call.start; });
    if (lane != lanes.end()) {
      call.thread = lane->back().thread;
    } else {
      if (!lanes.empty()) call.thread = plan.thread_count++;
      lane = lanes.emplace(lanes.end());
    }
    lane->push_back({call.start, call.thread, Action::kEnterCall, index});
    lane->push_back({call.end, call.thread, Action::kExitCall, index});
  }
  for (auto& [thread, lanes] : lanes_by_thread) {
    std::ranges::move(lanes, std::back_inserter(sequences));
  }
}

void SequenceAnnotations(Process& process, std::vector<Sequence>& sequences) {
  struct Stack {
    Sequence steps;
    std::vector<Step> pops;

    void PopThrough(int64_t time) {
      for (; !pops.empty() && pops.back().time <= time; pops.pop_back())
        steps.push_back(pops.back());
    }
  };
  SortByStart(process.annotations, false);
  std::map<std::pair<ThreadIndex, int64_t>, Stack> stacks;
  for (size_t index = 0; index < process.annotations.size(); ++index) {
    Annotation& annotation = process.annotations[index];
    if (!process.domains.contains(annotation.domain)) annotation.domain = 0;
    if (annotation.style == Annotation::Style::kPushPop) annotation.end_thread = annotation.thread;
    const Step begin{annotation.start, annotation.thread, Action::kBeginAnnotation, index};
    const Step end{annotation.end, annotation.end_thread, Action::kEndAnnotation, index};
    if (annotation.style == Annotation::Style::kPushPop) {
      Stack& stack = stacks[{annotation.thread, annotation.domain}];
      stack.PopThrough(annotation.start);
      if (stack.pops.empty() || annotation.end <= stack.pops.back().time) {
        stack.steps.push_back(begin);
        stack.pops.push_back(end);
        continue;
      }
      annotation.style = Annotation::Style::kStartEnd;
    }
    sequences.push_back({begin});
    if (annotation.style == Annotation::Style::kStartEnd && annotation.end != kNever) {
      sequences.back().push_back(end);
    }
  }
  for (auto& [key, stack] : stacks) {
    stack.PopThrough(kNever - 1);
    sequences.push_back(std::move(stack.steps));
  }
}

// Gives each operation to its launch call, or else a step of its own.
void SequenceOperations(Process& process, Plan& plan, std::vector<Sequence>& sequences) {
  std::unordered_map<uint32_t, size_t> launches;
  uint32_t highest = 0;
  for (size_t index = 0; index < process.calls.size(); ++index) {
    const uint32_t correlation = process.calls[index].correlation;
    if (correlation != 0) launches.try_emplace(correlation, index);
    highest = std::max(highest, correlation);
  }
  plan.launched.resize(process.calls.size());
  for (size_t index = 0; index < process.operations.size(); ++index) {
    Operation& operation = process.operations[index];
    highest = std::max(highest, operation.correlation);
    plan.last_time = std::max({plan.last_time, operation.start, operation.end});
    const auto launch = launches.find(operation.correlation);
    if (launch == launches.end()) {
      sequences.push_back({{operation.start, 0, Action::kPublish, index}});
      continue;
    }
    std::vector<size_t>& siblings = plan.launched[launch->second];
    siblings.push_back(index);
    // CUPTI always tells a graph's operations apart, but not every recording keeps their nodes.
    const std::string_view call = process.calls[launch->second].name;
    if (operation.graph_node == 0 && call.find("GraphLaunch") != std::string_view::npos) {
      operation.graph = std::max(operation.graph, 1U);
      operation.graph_node = uint64_t{operation.graph} << 32 | siblings.size();
    }
  }
  for (ApiCall& call : process.calls) {
    if (call.correlation == 0) call.correlation = ++highest;
  }
}

// A step sorts no earlier than the one before it in its sequence, so a stable sort keeps both.
std::vector<Step> Merge(const std::vector<Sequence>& sequences) {
  using Key = std::pair<int64_t, Action>;
  std::vector<std::pair<Key, Step>> keyed;
  for (const Sequence& sequence : sequences) {
    Key key{std::numeric_limits<int64_t>::min(), Action::kExitCall};
    for (const Step& step : sequence) {
      key = std::max(key, Key{step.time, step.action});
      keyed.emplace_back(key, step);
    }
  }
  std::ranges::stable_sort(keyed, {}, &std::pair<Key, Step>::first);
  std::vector<Step> steps;
  steps.reserve(keyed.size());
  for (const auto& [key, step] : keyed) steps.push_back(step);
  return steps;
}

}  // namespace

Plan MakePlan(Process& process) {
  Plan plan{.thread_count = std::max<size_t>(1, process.threads.size())};
  std::vector<Sequence> sequences;
  SequenceAnnotations(process, sequences);
  SequenceCalls(process, plan, sequences);
  SequenceOperations(process, plan, sequences);
  plan.steps = Merge(sequences);
  if (!plan.steps.empty()) plan.last_time = std::max(plan.last_time, plan.steps.back().time);
  return plan;
}

}  // namespace gpuprof::replay
