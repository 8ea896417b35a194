// Describes the stretches of one trace as costs.
#pragma once

#include <map>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "viewer-export/base/recent.h"
#include "viewer-export/derive/graph/cost.h"
#include "viewer-export/derive/graph/targets.h"
#include "viewer-export/derive/range_names.h"
#include "viewer-export/derive/sites.h"
#include "viewer-export/symbols/operation_names.h"

namespace gpuprof {

// The ranges and operators that are open, as a node of their tree.
enum class Nesting : uint32_t { kNone = 0 };

class CostFinder {
 public:
  // All that decides a cost.
  struct Question {
    PathKind kind = PathKind::kHost;
    Cost::Form form = Cost::Form::kPlain;
    State state = State::kNone;
    format::Kind operation_kind{};
    Nesting nesting{};
    StackId stack{};
    const Label* call = nullptr;  // That the stack leads to. Null for a sample's or an operator's.
    const Label* operation = nullptr;
    bool is_before = false, is_start_up = false, is_in_pool = false, is_unmatched = false;
    bool lacks_core = false;
    bool is_blocking = false, follows_copy = false, is_turnover = false, pickles = false,
         is_tiny = false;
    PythonWait python_wait = PythonWait::kNone;
    Name region{};

    bool operator==(const Question&) const = default;
  };

  CostFinder(const TraceContext& context, Sites& sites, const RangeNames& range_names,
             Targets& targets, CostTable& costs)
      : context_(context),
        sites_(sites),
        range_names_(range_names),
        targets_(targets),
        costs_(costs) {}

  Nesting Inside(Nesting outer, const Label& range, bool is_operator) {
    return recent_nestings_.Get(31 * Raw(outer) + range.index, {outer, &range},
                                [&] { return FindInside(outer, range, is_operator); });
  }
  CostId Find(const Question& question);
  const Place& PlaceOf(const Label* call, StackId stack) { return sites_.Of(call, stack); }
  // The targets among the functions of a stack.
  uint64_t TargetsOf(StackId stack, const Label* call);

 private:
  struct Ranges {
    Name all, innermost, innermost_range;
    Name custom_operator;
    uint64_t targets = 0;
  };

  Nesting FindInside(Nesting outer, const Label& range, bool is_operator);
  Name NameOf(const Label& range);
  Cost Describe(const Question& question);
  void Locate(Cost& cost, const Question& question, const Ranges& ranges);
  Name NameOf(const Question& question, const Ranges& ranges);

  const TraceContext& context_;
  Sites& sites_;
  const RangeNames& range_names_;
  Targets& targets_;
  CostTable& costs_;
  OperationNames operation_names_;
  std::unordered_set<Name> shown_ranges_;
  std::vector<Ranges> nestings_{1};
  std::map<std::tuple<Name, Name, Name, uint64_t>, Nesting> nesting_ids_;
  std::unordered_map<uint64_t, Nesting> inner_nestings_;  // By the outer one and the label.
  std::unordered_map<StackId, uint64_t> stack_targets_;
  Recent<std::pair<Nesting, const Label*>, Nesting> recent_nestings_;
  Recent<Question, CostId, 1024> recent_;
};

}  // namespace gpuprof
