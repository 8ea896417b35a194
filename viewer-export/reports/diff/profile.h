// One side of a diff: a run reduced to times by name and site, each with its variance.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <set>
#include <span>
#include <string_view>

#include "viewer-export/base/uint128.h"
#include "viewer-export/job/job.h"

namespace gpuprof {

enum DiffKind : uint8_t {
  kDiffKernels,
  kDiffMemcpy,
  kDiffNvtx,
  kDiffOps,
  kDiffCpu,
  kDiffIdle,
  kDiffWaits,
  kDiffMpi,
  kDiffKinds
};
using DiffKindSet = std::set<DiffKind>;

// Clocks and caches shift all of a run's events together, which their spread cannot show.
inline constexpr double kDrift = 0.02;

// A sum of times, and how it would vary if its terms were drawn again. All are integers, so that
// the order of merging cannot matter.
struct Measure {
  uint64_t count = 0;
  uint64_t time = 0;
  Uint128 variance = 0;

  // Of durations that should be alike.
  static Measure OfDurations(uint64_t count, uint64_t sum, Uint128 sum_of_squares);

  // The mean of `steps` equal parts. The count stays that of the whole.
  Measure PerStep(uint64_t steps) const {
    return {count, (time + steps / 2) / steps, variance / steps / steps};
  }

  void Add(const Measure& other) {
    count += other.count;
    time += other.time;
    variance += other.variance;
  }
};

struct DiffKey {
  Name domain, name;
  Site site;

  auto operator<=>(const DiffKey&) const = default;
};

struct DiffCost {
  Measure shown;
  Measure self;  // Its part of the report's total. Less than `shown` for a range with children.

  void Add(const DiffCost& other) {
    shown.Add(other.shown);
    self.Add(other.self);
  }
};

struct DiffProfile {
  std::array<std::map<DiffKey, DiffCost>, kDiffKinds> rows;
  uint64_t elapsed = 0;
  bool is_incomplete = false;  // Events are known to be missing.
  // The durations of the steps or requests that were read, if the runs are compared by those.
  std::optional<Measure> steps;
  bool steps_are_requests = false;
};

Passes PassesForDiff(const DiffKindSet& kinds);

enum class DiffSubject : uint8_t {
  kJob,
  kService,
  // Of a service. Ranges that last for the whole window are left out: their time is the run's,
  // whatever it served.
  kMeanRequest,
};

// Rows of other kinds than `kinds` are left out. `notes` gets the job's too.
DiffProfile ReadDiffProfile(const Job& job, const DiffKindSet& kinds, Notes& notes,
                            DiffSubject subject = DiffSubject::kJob);

}  // namespace gpuprof
