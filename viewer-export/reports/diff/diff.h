// What changed between two runs, and whether it is more than noise. docs/reference/diff.md has the
// rules.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <vector>

#include "viewer-export/reports/common/table.h"
#include "viewer-export/reports/diff/percentiles.h"
#include "viewer-export/reports/diff/profile.h"

namespace gpuprof {

struct DiffReport {
  std::string_view name, title;
  std::string_view subject;  // For messages.
  uint64_t least_noise;
  // It is time spent waiting, which comes and goes by chance. The gate judges it only on request.
  bool is_waiting = false;
};

// By DiffKind. The scheduler can delay any host thread by a millisecond.
inline constexpr DiffReport kDiffReports[kDiffKinds] = {
    {"kernels", "Changes in GPU kernels", "kernel time", 1'000},
    {"memcpy", "Changes in GPU copies and memsets", "copy time", 1'000},
    {"nvtx", "Changes in NVTX ranges", "NVTX range time", 1'000'000},
    {"ops", "Changes in PyTorch operators", "operator time", 1'000'000},
    {"cpu", "Changes in CPU time", "CPU time", 1'000'000},
    {"idle", "Changes in the GPU's idle time", "GPU idle time", 1'000'000, true},
    {"waits", "Changes in the waits of threads", "waiting time", 1'000'000, true},
    {"mpi", "Changes in MPI and NCCL calls", "communication time", 1'000'000, true},
};
inline constexpr std::string_view kDiffTotals = "totals", kDiffLatency = "latency";

struct Change {
  Change(const Measure& from, const Measure& to, uint64_t least_noise);

  int64_t Growth() const { return static_cast<int64_t>(after.time - before.time); }
  uint64_t Size() const {
    return std::max(before.time, after.time) - std::min(before.time, after.time);
  }
  bool IsNoise() const { return Size() <= noise; }
  bool GrewByOver(double fraction, uint64_t base) const {
    return after.time > before.time && static_cast<double>(Size()) > fraction * base;
  }

  Measure before, after;
  uint64_t noise;
};

struct RowChange {
  DiffKey key;       // As it was last seen.
  Name before_site;  // Empty unless the line moved.
  Change shown, self;
  Cell before_mean, after_mean;
};

// A total that grew by more than the limit.
struct Excess {
  enum class Outcome : uint8_t { kFails, kWithinNoise, kTooSmall };

  DiffKind kind;
  Outcome outcome;
};

class Diff {
 public:
  // If the profiles have steps, every time is that of the mean step, or request.
  Diff(const DiffProfile& before, const DiffProfile& after);

  // Nested time counts once.
  Change Total(DiffKind kind) const;
  const Change& Elapsed() const { return elapsed_; }

  // The elapsed time, and the total of each kind that has rows.
  Table Totals() const;
  // Largest change first.
  Table Rows(DiffKind kind, size_t limit) const;
  Table Percentiles(std::span<const PercentileChange> changes) const;

  // `limit` is a fraction.
  std::vector<Excess> Gate(double limit, bool judges_waiting = false) const;
  // The few rows that added most to a total.
  std::vector<const RowChange*> Causes(DiffKind kind) const;

 private:
  uint64_t LeastNoise(size_t kind) const;
  void AppendChange(Row& row, const Change& change, bool is_by_chance) const;
  Name VerdictOn(const Change& change, bool is_by_chance) const;
  Name Doubted(const std::string& verdict, bool grew) const;

  std::array<std::vector<RowChange>, kDiffKinds> rows_;
  bool is_by_step_, is_by_request_;      // The second implies the first.
  uint64_t steps_before_, steps_after_;  // 1 for whole runs.
  Change elapsed_;
  bool before_is_incomplete_, after_is_incomplete_;
};

}  // namespace gpuprof
