#pragma once

#include <algorithm>
#include <cstddef>
#include <vector>

#include "viewer-export/base/prefetch.h"

namespace gpuprof {

// A stable sort for records that are nearly in order, as events are. It merges only where the
// halves overlap, so most records move once or never. `tools/bench sorter` sets it beside
// std::stable_sort.
template <typename Less, typename Record>
void MergeSort(Record* first, Record* last, std::vector<Record>& buffer) {
  constexpr ptrdiff_t kFewRecords = 16, kBytesAhead = 2048;
  const Less less;
  if (last - first <= kFewRecords) {
    for (Record* next = first; next != last; ++next) {
      Prefetch(next, sizeof(Record), kBytesAhead);
      if (next == first || !less(*next, next[-1])) continue;
      const Record record = *next;
      Record* place = next;
      for (; place != first && less(record, place[-1]); --place) *place = place[-1];
      *place = record;
    }
    return;
  }
  Record* middle = first + (last - first) / 2;
  MergeSort<Less>(first, middle, buffer);
  MergeSort<Less>(middle, last, buffer);
  if (!less(*middle, middle[-1])) return;
  Record* out = std::upper_bound(first, middle, *middle, less);
  buffer.assign(out, middle);
  for (const Record& left : buffer) {
    while (middle != last && less(*middle, left)) *out++ = *middle++;
    *out++ = left;
  }
}

}  // namespace gpuprof
