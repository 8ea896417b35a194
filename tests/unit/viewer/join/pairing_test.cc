#include "viewer-export/join/pairing.h"

#include <gmock/gmock.h>

#include <random>
#include <sstream>

#include "tests/unit/viewer/trace_builder.h"

namespace gpuprof::test {
namespace {

using testing::ContainsRegex;

TEST(Pairing, SelfTimeLeavesOutChildrenOfAnyDomain) {
  TraceBuilder t;
  t.Push(0, "outer").Push(10, "copy", "Memory").Pop(30, "Memory").NextFrame();
  t.Push(40, "sort", "Processing").Push(45, "outer").Pop(55).Pop(90, "Processing").Pop(100);
  EXPECT_EQ(Read(t.Bytes(), "nvtx", "domain name count total self percent").rows,
            " | outer | 2 | 110 | 40 | 40\n"
            "Processing | sort | 1 | 50 | 40 | 40\n"
            "Memory | copy | 1 | 20 | 20 | 20\n");
}

TEST(Pairing, DomainsMayOverlapWithoutNesting) {
  TraceBuilder t;
  t.Push(0, "a", "A").Push(10, "b", "B").Pop(30, "A").Pop(50, "B");
  EXPECT_EQ(Read(t.Bytes(), "nvtx", "name total self").rows, "b | 40 | 40\na | 30 | 10\n");
}

TEST(Pairing, OpenRangesEndAtTheLastTime) {
  TraceBuilder t;
  t.Push(0, "outer").Push(10, "inner").Start(20, "started", 1);
  EXPECT_EQ(Read(t.Bytes(100), "nvtx", "name total self open").rows,
            "outer | 100 | 10 | 1\ninner | 90 | 90 | 1\nstarted | 80 | 80 | 1\n");
}

TEST(Pairing, EndsWithoutBeginsAreCounted) {
  TraceBuilder t;
  t.Pop(1).Push(2, "a").Pop(3, "other domain").End(4, 77).Add(Kind::kCallEnd, 5).Pop(6).Pop(7);
  const Result result = Read(t.Bytes(), "nvtx", "name total");
  EXPECT_EQ(result.rows, "a | 4\n");
  EXPECT_THAT(result.notes, ContainsRegex("no begin .*: 5\n"));
}

TEST(Pairing, AGapAbandonsOnlyWhatItMayHaveEnded) {
  TraceBuilder t;
  t.Thread(2).Push(0, "other thread");
  t.Thread(1).Push(0, "unknown").Start(1, "ends later", 1).Start(2, "may have ended", 2);
  t.Add(Kind::kGap, 10, {}, {{Field::kCount, 4}}).Push(20, "after").Pop(25).Pop(30).End(31, 1);
  t.Thread(2).Pop(50);
  const Result result = Read(t.Bytes(), "nvtx", "name total open");
  EXPECT_EQ(result.rows, "other thread | 50 | 0\nends later | 30 | 0\nafter | 5 | 0\n");
  EXPECT_THAT(result.notes, ContainsRegex("no begin .*: 1\n.*may hold their ends: 2\n"));
}

TEST(Pairing, AReusedTidInheritsNothing) {
  TraceBuilder t;
  t.Push(0, "left open").Add(Kind::kThreadEnd, 10);
  t.Push(20, "new thread").Launch(21, 22, 1).Pop(30).Pop(40).Kernel(50, 57, "k", 1);
  EXPECT_EQ(Read(t.Bytes(100), "nvtx", "name total self gpu open").rows,
            "left open | 100 | 100 | 0 | 1\nnew thread | 10 | 10 | 7 | 0\n");
}

TEST(Pairing, TimeNeverRunsBackwards) {
  TraceBuilder t;
  t.Push(10, "outer").Push(20, "inner").Pop(18).Pop(30).Start(40, "handed over", 1);
  t.Thread(2).End(39, 1);
  EXPECT_EQ(Read(t.Bytes(), "nvtx", "name total self").rows,
            "outer | 20 | 20\nhanded over | 0 | 0\ninner | 0 | 0\n");
}

TEST(Pairing, GivesUpOnEndlessPushesAndCarriesOn) {
  TraceBuilder t;
  t.Write([](TraceWriter& writer) {
    const TraceWriter::LabelId leaked = writer.AddLabel(Named("leaked"));
    for (size_t i = 0; i <= Pairing::kMaxOpen; ++i)
      writer.Add({Tid{1}}, Kind::kRangePush, leaked, {});
  });
  t.Push(10, "later").Pop(15);
  const Result result = Read(t.Bytes(), "nvtx", "name total");
  EXPECT_EQ(result.rows, "later | 5\n");
  EXPECT_THAT(result.notes, ContainsRegex("open at once: 1048577\n"));
}

// What a range should come to, worked out the slow way.
struct Expected {
  uint64_t start = 0, end = 0, children = 0, gpu = 0, gpu_start = UINT64_MAX, gpu_end = 0;
};

TEST(Pairing, RandomTreesMatchADirectCalculation) {
  for (unsigned seed = 0; seed < 30; ++seed) {
    std::mt19937 random(seed);
    TraceBuilder t;
    std::vector<Expected> ranges;
    std::vector<size_t> open;
    uint64_t now = 0;
    for (uint64_t step = 1; step < 400 || !open.empty(); ++step) {
      now += random() % 3;
      if (random() % 20 == 0) t.NextFrame();
      const unsigned action = step < 400 ? random() % 3 : 0;
      if (action == 0 && !open.empty()) {
        Expected& range = ranges[open.back()];
        range.end = now;
        t.Pop(now, std::to_string(open.back() % 3));
        open.pop_back();
        if (!open.empty()) ranges[open.back()].children += now - range.start;
      } else if (action == 1) {
        t.Push(now, std::to_string(ranges.size()), std::to_string(ranges.size() % 3));
        open.push_back(ranges.size());
        ranges.push_back({now});
      } else {
        const uint64_t start = random() % 1000, end = start + random() % 50;
        t.Kernel(start, end, "k", step).Launch(now, now, step);
        for (const size_t index : open) {
          Expected& range = ranges[index];
          range.gpu += end - start;
          range.gpu_start = std::min(range.gpu_start, start);
          range.gpu_end = std::max(range.gpu_end, end);
        }
      }
    }

    std::istringstream rows(Read(t.Bytes(), "nvtx", "name total self gpu gpu_span").rows);
    size_t count = 0;
    char bar = 0;
    for (uint64_t i = 0, total = 0, self = 0, gpu = 0, span = 0;
         rows >> i >> bar >> total >> bar >> self >> bar >> gpu >> bar >> span; ++count) {
      const Expected& r = ranges.at(i);
      ASSERT_EQ(
          std::tuple(total, self + r.children, gpu, span),
          std::tuple(r.end - r.start, total, r.gpu, r.gpu_end - std::min(r.gpu_start, r.gpu_end)))
          << "seed " << seed << ", range " << i;
    }
    ASSERT_EQ(count, ranges.size());
  }
}

}  // namespace
}  // namespace gpuprof::test
