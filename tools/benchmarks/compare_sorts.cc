// Sets each hand-written part of the Sorter beside the library code that could replace it.
// Exits with 1 if one of them is not clearly the faster.
#include <fmt/core.h>
#include <zstd.h>

#include <algorithm>
#include <ctime>
#include <functional>
#include <memory>
#include <queue>
#include <random>
#include <vector>

#include "viewer-export/base/sorter.h"

namespace gpuprof {
namespace {

constexpr size_t kBatch = 28'672, kBatches = 64;  // The least that a Sorter moves to its file.
constexpr int kRuns = 7;
constexpr double kLeastGain = 1.2;

// As large as a joined call.
struct Record {
  int64_t start, end;
  uint64_t order, label, stack, thread, correlation, bytes;

  bool operator<(const Record& other) const { return start < other.start; }
};
using Records = std::vector<Record>;

// In the order of their ends, as ranges and calls arrive: every eighth holds the seven before it.
Records Events() {
  std::mt19937_64 random(1);  // NOLINT(bugprone-random-generator-seed): to be repeatable.
  Records records(kBatch * kBatches);
  int64_t time = 0;
  for (size_t i = 0; i < records.size(); ++i) {
    const int64_t start = i % 8 == 7 ? records[i - 7].start - 1 : time + 2 + random() % 5000;
    time = std::max(time, start) + random() % 20'000;
    records[i] = {start, time, i, 0x5500'0000'0000 + random() % 50 * 200, random() % 300, 7, i};
  }
  return records;
}

// The least CPU time of some runs, in nanoseconds for each record.
double Time(const Records& records, const std::function<void(Records&)>& work) {
  double least = 1e9;
  for (int run = 0; run < kRuns; ++run) {
    Records copy = records;
    const std::clock_t start = std::clock();
    work(copy);
    least = std::min(least, 1e9 * (std::clock() - start) / CLOCKS_PER_SEC / records.size());
  }
  return least;
}

double TimeBatches(const Records& records, const std::function<void(Record*, Record*)>& work) {
  return Time(records, [&](Records& all) {
    for (size_t i = 0; i < all.size(); i += kBatch) work(&all[i], &all[i] + kBatch);
  });
}

bool Show(std::string_view part, double ours, std::string_view library, double theirs) {
  fmt::print("{:<16}{:6.1f} ns   {:<22}{:6.1f} ns\n", part, ours, library, theirs);
  return theirs >= kLeastGain * ours;
}

bool CompareSorts(const Records& records) {
  Records buffer;
  const auto ours = [&](Record* first, Record* last) {
    MergeSort<std::less<>>(first, last, buffer);
  };
  return Show(
      "MergeSort", TimeBatches(records, ours), "std::stable_sort",
      TimeBatches(records, [](Record* first, Record* last) { std::stable_sort(first, last); }));
}

// Each packs a batch and unpacks it again.
bool CompareCodecs(const Records& sorted) {
  std::vector<char> packed(2 * kBatch * sizeof(Record));
  size_t our_bytes = 0, their_bytes = 0;
  const double ours = TimeBatches(sorted, [&](Record* first, Record* last) {
    RecordDeltas<Record> packer, unpacker;
    char* end = packed.data();
    for (const Record* record = first; record != last; ++record) end = packer.Pack(*record, end);
    our_bytes = end - packed.data();
    for (const char* next = packed.data(); next != end;) next = unpacker.Unpack(next, *first++);
  });
  const std::unique_ptr<ZSTD_CCtx, size_t (*)(ZSTD_CCtx*)> context(ZSTD_createCCtx(),
                                                                   ZSTD_freeCCtx);
  const double theirs = TimeBatches(sorted, [&](Record* first, Record* /*last*/) {
    constexpr size_t kBytes = kBatch * sizeof(Record);
    their_bytes = ZSTD_compressCCtx(context.get(), packed.data(), packed.size(), first, kBytes, -1);
    ZSTD_decompress(first, kBytes, packed.data(), their_bytes);
  });
  const bool is_faster = Show("RecordDeltas", ours, "zstd at level -1", theirs);
  fmt::print("{:<16}{:6.1f} B    {:<22}{:6.1f} B\n", "", 1.0 * our_bytes / kBatch, "",
             1.0 * their_bytes / kBatch);
  return is_faster;
}

// Both merge sorted batches. Ours also reads and unpacks them, which the other is spared.
bool CompareMerges(const Records& sorted) {
  Sorter<Record> sorter(kBatch * sizeof(Record));
  for (const Record& record : sorted) sorter.Add(record);
  sorter.Sort();
  const double ours = Time(sorted, [&](Records& out) {
    sorter.ForEach([next = out.begin()](const Record& record) mutable { *next++ = record; });
  });
  const double theirs = Time(sorted, [&](Records& out) {
    const auto is_later = [&](size_t a, size_t b) { return sorted[b] < sorted[a]; };
    std::priority_queue<size_t, std::vector<size_t>, decltype(is_later)> fronts(is_later);
    for (size_t i = 0; i < sorted.size(); i += kBatch) fronts.push(i);
    for (Record& record : out) {
      const size_t front = fronts.top();
      record = sorted[front];
      fronts.pop();
      if ((front + 1) % kBatch != 0) fronts.push(front + 1);
    }
  });
  return Show("merging batches", ours, "std::priority_queue", theirs);
}

}  // namespace
}  // namespace gpuprof

int main() {
  using namespace gpuprof;
  Records records = Events();
  const bool sort_wins = CompareSorts(records);
  std::stable_sort(records.begin(), records.end());
  const bool codec_wins = CompareCodecs(records), merge_wins = CompareMerges(records);
  return sort_wins && codec_wins && merge_wins ? 0 : 1;
}
