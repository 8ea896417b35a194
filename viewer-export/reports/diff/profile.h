// One side of a diff: a run reduced to times by name and site, each with its variance.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <set>
#include <span>
#include <string_view>

#include "viewer-export/join/trace_reader.h"

namespace gpuprof {

enum DiffKind : uint8_t { kDiffKernels, kDiffMemcpy, kDiffNvtx, kDiffOps, kDiffCpu, kDiffKinds };
using DiffKindSet = std::set<DiffKind>;

// A sum of times, and how it would vary if its terms were drawn again. All are integers, so that
// the order of merging cannot matter.
struct Measure {
  __extension__ using Wide = unsigned __int128;

  uint64_t count = 0;
  uint64_t time = 0;
  Wide variance = 0;

  // Of durations that should be alike.
  static Measure OfDurations(uint64_t count, uint64_t sum, Wide sum_of_squares);

  void Add(const Measure& other) {
    count += other.count;
    time += other.time;
    variance += other.variance;
  }
};

struct DiffKey {
  Name domain, name, site;

  auto operator<=>(const DiffKey&) const = default;
};

struct DiffCost {
  Measure shown;
  Measure self;  // Its part of the report's total. Less than `shown` for a range with children.
};

struct DiffProfile {
  std::array<std::map<DiffKey, DiffCost>, kDiffKinds> rows;
  uint64_t elapsed = 0;
  bool is_incomplete = false;  // Events are known to be missing.
};

// Reads the traces in parallel. Rows of other kinds than `kinds` are left out.
DiffProfile ReadDiffProfile(std::span<const TraceFile> traces, const ReadOptions& reading,
                            const DiffKindSet& kinds, Notes& notes);

}  // namespace gpuprof
