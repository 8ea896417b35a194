// What changed between two runs, and whether it is more than noise. docs/diff.md has the rules.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <vector>

#include "viewer-export/reports/common/table.h"
#include "viewer-export/reports/diff/profile.h"

namespace gpuprof {

struct DiffReport {
  std::string_view name, title;
  std::string_view subject;  // For messages.
  uint64_t least_noise;
};

// By DiffKind. The scheduler can delay any host thread by a millisecond.
inline constexpr DiffReport kDiffReports[kDiffKinds] = {
    {"kernels", "Changes in GPU kernels", "kernel time", 1'000},
    {"memcpy", "Changes in GPU copies and memsets", "copy time", 1'000},
    {"nvtx", "Changes in NVTX ranges", "NVTX range time", 1'000'000},
    {"ops", "Changes in PyTorch operators", "operator time", 1'000'000},
    {"cpu", "Changes in CPU time", "CPU time", 1'000'000},
};
inline constexpr std::string_view kDiffTotals = "totals";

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
};

// A total that grew by more than the limit.
struct Excess {
  enum class Outcome : uint8_t { kFails, kWithinNoise, kTooSmall };

  DiffKind kind;
  Outcome outcome;
};

class Diff {
 public:
  Diff(const DiffProfile& before, const DiffProfile& after);

  // Nested time counts once.
  Change Total(DiffKind kind) const;
  const Change& Elapsed() const { return elapsed_; }

  // The elapsed time, and the total of each kind that has rows.
  Table Totals() const;
  // Largest change first.
  Table Rows(DiffKind kind, size_t limit) const;

  // `limit` is a fraction.
  std::vector<Excess> Gate(double limit) const;
  // The few rows that added most to a total.
  std::vector<const RowChange*> Causes(DiffKind kind) const;

 private:
  void AppendChange(Row& row, const Change& change, bool is_sampled) const;
  Name VerdictOn(const Change& change, bool is_sampled) const;

  std::array<std::vector<RowChange>, kDiffKinds> rows_;
  Change elapsed_;
  bool before_is_incomplete_, after_is_incomplete_;
};

}  // namespace gpuprof
