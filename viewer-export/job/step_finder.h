// Finds the steps of one process.
//
// Its ranges, marks, operators and calls are sorted along each thread. A first sweep counts how
// they recur, the rules choose a marker from that, and a second sweep finds where the steps begin.
#pragma once

#include <string>
#include <vector>

#include "viewer-export/base/sorter.h"
#include "viewer-export/job/gpu_pace.h"
#include "viewer-export/job/step_rules.h"
#include "viewer-export/join/observer.h"
#include "viewer-export/model/counter_families.h"

namespace gpuprof {

struct FoundSteps {
  StepEvidence evidence{};
  Name marker;  // The range that begins a step, or empty for a pattern.
  const Trace* trace = nullptr;
  Tid tid{};
  StepSpans spans;

  // Keeps the better of the two, which are of one rank.
  void Merge(FoundSteps other);
};

class StepFinder final : public Observer {
 public:
  // A loop of more is not followed, since the steps of a rank are held in memory.
  static constexpr uint64_t kMostSteps = 1 << 20;

  // `step_name` is that of --step, or empty.
  explicit StepFinder(std::string_view step_name) : step_name_(step_name) {}

  // After End. It has no spans if nothing repeats.
  FoundSteps Take() { return std::move(found_); }

  void Begin(const TraceContext& context) override { context_ = &context; }
  void OnRange(const Range& range) override;
  void OnOperator(const TorchOperator& op) override;
  void OnMark(const Mark& mark) override;
  void OnCall(const Call& call) override;
  void OnCommunication(const Communication& communication) override;
  void OnOperation(const Operation& operation, const Call* launch) override;
  void OnUnreportedLaunch(const Call& launch) override {
    pace_.Add(launch.Start(), RunTime::kForEver);
  }
  void End() override;

 private:
  struct Item {
    RunTime start, end;
    const Label* label;
    Tid tid;
    StackId stack;
    Recurrence::Kind kind;

    bool operator<(const Item& other) const {
      return tid != other.tid ? tid < other.tid : end < other.end;
    }
  };
  class Thread;

  void Add(Item item);
  bool IsWhole(const Range& range) const;

  std::string step_name_;
  const TraceContext* context_ = nullptr;
  CounterFamilies families_;
  std::vector<std::optional<bool>> is_chosen_;  // For --step, by the label's index.
  Sorter<Item> items_;
  GpuPace pace_;
  FoundSteps found_;
};

}  // namespace gpuprof
