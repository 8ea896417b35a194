#include "collector/flight_recorder/slow_ranges.h"

#include <gtest/gtest.h>

#include <cstring>

namespace gpuprof {
namespace {

using format::Field;
using format::Kind;

// One thread's channel. Its ticks are nanoseconds.
class Thread {
 public:
  explicit Thread(uint32_t tid) : tid_(tid) {}

  Thread& Push(uint64_t time, std::string_view name, uint64_t task = 0) {
    return Add(Kind::kRangePush, time, name, Field::kTask, task);
  }
  Thread& Pop(uint64_t time, uint64_t task = 0) {
    return Add(Kind::kRangePop, time, "", Field::kTask, task);
  }
  Thread& Start(uint64_t time, std::string_view name, uint64_t id) {
    return Add(Kind::kRangeStart, time, name, Field::kId, id);
  }
  Thread& End(uint64_t time, uint64_t id) { return Add(Kind::kRangeEnd, time, "", Field::kId, id); }
  Thread& Gap(uint64_t time) { return Add(Kind::kGap, time, "", Field::kId, 0); }

  void DrainTo(SlowRanges& ranges) {
    const uint64_t head = ring_.size();
    ring_.resize(std::bit_ceil(head));
    ranges.Follow({ring_, dictionary_}, {0, tid_}, head, format::ClockMap{});
    ring_.clear();
    dictionary_.clear();
  }

 private:
  Thread& Add(Kind kind, uint64_t time, std::string_view name, Field field, uint64_t value) {
    format::RecordHeader header{.kind = kind, .fields = value != 0 ? Bit(field) : uint16_t{0}};
    if (!name.empty()) {
      const auto size = static_cast<uint32_t>(name.size());
      dictionary_.push_back(std::bit_cast<uint64_t>(format::EntryHeader{size, size}));
      header.label = dictionary_.size();
      dictionary_.resize(header.label + (size + 7) / 8);
      std::memcpy(&dictionary_[header.label], name.data(), size);
    }
    ring_.insert(ring_.end(), {std::bit_cast<uint64_t>(header), time});
    if (value != 0) ring_.push_back(value);
    return *this;
  }

  uint32_t tid_;
  std::vector<uint64_t> ring_, dictionary_;
};

// "start+duration"
std::string Longest(SlowRanges& ranges, uint64_t now, uint64_t patience = 50) {
  const std::optional<Incident> found = ranges.TakeLongest(now, patience);
  if (!found) return "none";
  return std::to_string(found->start) + "+" + std::to_string(found->duration) +
         (found->is_open ? " open" : "");
}

TEST(SlowRanges, OnlyTheNamedRangeCountsAndOnlyOverTheLimit) {
  SlowRanges ranges({"request", 100});
  Thread thread(1);
  thread.Push(0, "serve").Push(10, "request").Push(20, "inner").Pop(30).Pop(110);
  thread.Push(200, "requests").Pop(900).DrainTo(ranges);
  EXPECT_EQ(Longest(ranges, 1000), "none");
  thread.Push(1000, "request").Push(1010, "inner").DrainTo(ranges);
  thread.Pop(1020).Pop(1101).Push(1200, "request").Pop(1400).Pop(5000).DrainTo(ranges);
  EXPECT_EQ(Longest(ranges, 5000), "1200+200");
  EXPECT_EQ(Longest(ranges, 6000), "none");
  EXPECT_FALSE(ranges.NameSeemsWrong());
}

TEST(SlowRanges, PopsPairByTask) {
  SlowRanges ranges({"request", 100});
  Thread thread(1);
  thread.Push(0, "request", 7).Push(10, "poll", 8).Pop(20, 7).Pop(500, 8).DrainTo(ranges);
  EXPECT_EQ(Longest(ranges, 500), "none");
  thread.Push(600, "poll", 8).Push(610, "request", 7).Pop(620, 8).Pop(900, 7).DrainTo(ranges);
  EXPECT_EQ(Longest(ranges, 900), "610+290");
}

TEST(SlowRanges, AStrayPopEndsAnotherTasksRangeOnlyUntilTasksHaveOverlapped) {
  SlowRanges ranges({"request", 100});
  Thread thread(1);
  thread.Push(0, "request", 7).Pop(10, 9).DrainTo(ranges);
  EXPECT_EQ(Longest(ranges, 900), "none");
  thread.Push(1000, "stream", 8).Push(1010, "request", 7).Pop(1020, 9).Pop(1500, 7).DrainTo(ranges);
  EXPECT_EQ(Longest(ranges, 1500), "1010+490");
}

TEST(SlowRanges, AnEndMayBeReadBeforeItsStart) {
  SlowRanges ranges({"request", 100});
  Thread starter(1), ender(2);
  ender.End(50, 1).End(400, 2).DrainTo(ranges);
  starter.Start(0, "request", 1).Start(10, "request", 2).DrainTo(ranges);
  EXPECT_EQ(Longest(ranges, 1000), "10+390");
  ender.End(1050, 3).DrainTo(ranges);
  EXPECT_EQ(Longest(ranges, 1100), "none");
  starter.Start(1040, "request", 3).DrainTo(ranges);
  EXPECT_EQ(Longest(ranges, 9000), "none");
}

TEST(SlowRanges, AnOpenRangeCountsOnceAndAgainWhenItEnds) {
  SlowRanges ranges({"request", 100});
  Thread thread(1);
  thread.Push(0, "request").Start(1000, "request", 1).DrainTo(ranges);
  EXPECT_EQ(Longest(ranges, 150), "none");
  EXPECT_EQ(Longest(ranges, 1100), "0+1100 open");
  EXPECT_EQ(Longest(ranges, 1200), "1000+200 open");
  EXPECT_EQ(Longest(ranges, 5000), "none");
  thread.Pop(6000).DrainTo(ranges);
  EXPECT_EQ(Longest(ranges, 6000), "0+6000");
}

TEST(SlowRanges, AnEndMayBeAmongDroppedEvents) {
  SlowRanges ranges({"request", 100});
  Thread(1).Push(0, "request").Start(5, "request", 1).Gap(10).Pop(5000).DrainTo(ranges);
  EXPECT_EQ(Longest(ranges, 9000), "none");
}

TEST(SlowRanges, NStandsForANumber) {
  SlowRanges ranges({"NMS N", 100});
  Thread thread(1);
  thread.Push(0, "NMS ").Pop(900).Push(900, "NMS 7x").Pop(1800).DrainTo(ranges);
  EXPECT_TRUE(ranges.NameSeemsWrong());
  thread.Push(2000, "NMS 123").Pop(2200).DrainTo(ranges);
  EXPECT_EQ(Longest(ranges, 2200), "2000+200");
}

}  // namespace
}  // namespace gpuprof
