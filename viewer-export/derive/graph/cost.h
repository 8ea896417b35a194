// What a stretch of a lane is spent on. Equal ones are kept once, for the whole job.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "viewer-export/base/archive.h"
#include "viewer-export/derive/activity.h"
#include "viewer-export/model/thread_state.h"

namespace gpuprof {

enum class PathKind : uint8_t { kHost, kLaunch, kKernel, kCopy, kComm, kUnknown };

std::string_view KindName(PathKind kind);
std::optional<PathKind> KindNamed(std::string_view name);

// Between queued operations, and from a launch to an idle stream, where the trace does not show it.
inline constexpr int64_t kBackToBack = 1'500, kLaunchLatency = 5'000;

struct Cost {
  enum class Form : uint8_t {
    kPlain,
    kCall,        // Of CUDA's, and none of the next two.
    kGpuWait,     // A call that waits for the GPU. The cost is what is left of it after that.
    kAllocation,  // A call that allocates or frees, and not from a pool.
    kQueueing,    // A stream's time from when an operation could start until it does.
    kOperation,
    kLateRank,  // A wait for a rank that is not in the graph.
    kOpen,      // A call that never returned.
  };
  static constexpr char kEndOfEntry = '\0';  // In `callers` and `ranges`.
  // Names that `whatif` takes.
  static constexpr std::string_view kTurnover = "[process start or exit]", kLatency = "[latency]",
                                    kPickling = "[pickling]", kTinyKernels = "[tiny kernels]";

  PathKind kind = PathKind::kUnknown;
  Form form = Form::kPlain;
  State state = State::kNone;  // Of a thread.
  Name name;                   // As `path` shows it.
  Name site, function;         // Of the thread, or of the launch. Without a stack, its range.
  Name callers, callee;        // Of `site`, as CallersOf and CalleeOf give them.
  Name call;                   // That it lies in, or that asked for the copy.
  Name ranges;                 // Those around it, and the operators, without their counters.
  Name range;                  // The innermost of the former.
  // The outermost that is not PyTorch's own. It may run Python code, with lines of its own.
  Name custom_operator;
  Name region;  // The line of the user's that began the OpenMP region, on the thread that did.
  uint64_t targets = 0;       // A bit for each of the graph's targets that it lies within.
  bool is_before = false;     // Nothing shows where the thread was, so `site` is what followed.
  bool is_start_up = false;   // Or shutdown.
  bool is_in_pool = false;    // It is on a library's own thread, with none of the user's code.
  bool is_unmatched = false;  // It is communication, and no trace tells how much of it is waiting.
  // It is in OpenMP or a call to other ranks, where its thread often waited for a core.
  bool lacks_core = false;
  PythonWait python_wait = PythonWait::kNone;
  bool is_tiny = false;  // Its kernel took no longer than an empty one does.
  // Of a copy.
  bool is_pageable = false, is_download = false, is_upload = false, is_blocking = false,
       follows_copy = false;

  auto operator<=>(const Cost&) const = default;
  struct Hash {
    size_t operator()(const Cost& cost) const;
  };

  bool IsOnStream() const { return form == Form::kQueueing || form == Form::kOperation; }
  bool IsTransfer() const { return kind == PathKind::kComm && form != Form::kLateRank; }
  // As reports show it.
  Name ShownSite() const;
  std::vector<std::string_view> Callers() const;  // Innermost first.
  std::vector<std::string_view> Ranges() const;   // Outermost first.
};

using CostId = uint32_t;

class CostTable {
 public:
  // Time before a lane's first event. Every table begins with it.
  static constexpr CostId kNotRecorded = 0;

  // How often a call or an operation came, over all lanes.
  struct Uses {
    uint64_t count = 0, bytes = 0;

    void Add(const Uses& other) {
      count += other.count;
      bytes += other.bytes;
    }
  };

  CostTable();

  CostId Intern(const Cost& cost);
  void Count(CostId id, const Uses& uses) { uses_[id].Add(uses); }
  // Returns the id here of each of theirs.
  std::vector<CostId> Merge(const CostTable& other);
  // Makes the ids independent of the order of merging, and returns the new one of each.
  std::vector<CostId> Sort();
  void Serialise(Archive& archive);

  size_t Size() const { return costs_.size(); }
  const Cost& operator[](CostId id) const { return costs_[id]; }
  const Uses& UsesOf(CostId id) const { return uses_[id]; }

 private:
  std::vector<Cost> costs_;
  std::vector<Uses> uses_;
  std::unordered_map<Cost, CostId, Cost::Hash> ids_;
};

}  // namespace gpuprof
