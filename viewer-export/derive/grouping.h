// Decides which row an event belongs to, for every report alike.
#pragma once

#include <array>

#include "viewer-export/derive/gpu_ids.h"
#include "viewer-export/derive/sites.h"

namespace gpuprof {

// How rows are split, beyond a report's own keys.
struct RowOptions {
  bool by_rank = false;
  bool by_process = false;
  bool by_thread = false;
  bool by_device = false;
  bool by_stream = false;
  bool by_size = false;
  bool by_peer = false;
  bool by_communicator = false;
  bool by_module = false;
  bool by_shape = false;
  bool by_site = false;
  bool by_launch_site = false;
  size_t stack_depth = 0;
  bool raw_names = false;
  bool by_step = false;
  bool by_range = false, by_payload = false, by_category = false;
  bool are_named = false;  // The user named the reports, so none is to skip what costs time.
  bool each = false;       // A row for each event, in the reports that can list theirs.

  bool operator==(const RowOptions&) const = default;

  // For a report whose own key has the site.
  RowOptions WithoutSite() const {
    RowOptions options = *this;
    options.by_site = false;
    return options;
  }
  // For a report whose rows are not made of single events on a thread.
  RowOptions WithoutRanges() const {
    RowOptions options = *this;
    options.by_range = options.by_payload = options.by_category = false;
    return options;
  }
  // In the order of RowKey::numbers.
  std::array<bool, 7> Numbers() const {
    return {by_rank, by_process, by_thread, by_device, by_stream, by_size, by_peer};
  }
};

using OwnKey = std::array<Name, 2>;  // A report's one or two key columns.

// What the program attached to a range, or to those around an event.
struct RangeKey {
  Name name, category;
  Payload payload;

  bool operator==(const RangeKey&) const = default;
};

// The parts that rows are not split by are empty.
struct RowKey {
  enum Number : uint8_t { kRank, kProcess, kThread, kDevice, kStream, kSize, kPeer };
  static constexpr uint64_t kNone = UINT64_MAX;

  OwnKey own;
  Name shape, site, launch_site, stack;
  Name communicator, module;
  std::array<uint64_t, 7> numbers;  // By Number.
  Name gpu_id, uuid;                // With the device.
  uint64_t step = kNone;
  RangeKey range{};

  bool operator==(const RowKey&) const = default;
  struct Hash {
    // Not noexcept, which makes the standard library store hashes instead of repeating them.
    size_t operator()(const RowKey& key) const;
  };
};

class RangeIndex;
class StepTimes;

class Grouping final : public TraceFact {
 public:
  static constexpr bool kIsShared = true;

  Grouping(Facts& facts, const RowOptions& options);

  RowKey KeyOf(OwnKey own, const Subject& subject);
  // The process that is being read, if all its events with one OwnKey share a row. Otherwise null.
  const Process* ProcessIfUnsplit() const { return splits_processes_ ? nullptr : process_; }
  // RowKey::kNone outside the steps, and unless rows are split by them.
  uint64_t StepAt(RunTime time) const { return steps_ != nullptr ? FindStep(time) : RowKey::kNone; }
  // Of the ranges around a moment of a thread. It is empty unless rows are split by those.
  RangeKey RangeAt(Tid tid, Task task, RunTime time) const {
    return ranges_ != nullptr ? FindRange(tid, task, time) : RangeKey();
  }
  Name SiteOf(const Subject& subject) { return sites_.Of(subject).site.text; }
  Name ModuleOf(const StackFrame& frame) const {
    return options_.by_module ? sites_.ModuleOf(frame) : Name();
  }

  void Begin(const TraceContext& context) override { process_ = &context.trace.process; }

 private:
  uint64_t FindStep(RunTime time) const;
  RangeKey FindRange(Tid tid, Task task, RunTime time) const;
  RangeKey Chosen(const RangeKey& key) const;
  RangeKey RangeOf(const Subject& subject) const;

  RowOptions options_;
  bool splits_processes_;
  Sites& sites_;
  GpuIds* gpus_;                      // Null unless rows are split by device.
  const StepTimes* steps_ = nullptr;  // Null unless rows are split by step.
  RangeIndex* ranges_ = nullptr;      // Null unless rows are split by what ranges have.
  const Process* process_ = nullptr;
};

}  // namespace gpuprof
