#include "viewer-export/base/sorter.h"

#include <gmock/gmock.h>

#include <map>
#include <random>

#include "viewer-export/base/sums.h"

namespace gpuprof {
namespace {

std::vector<uint64_t> SpreadValues(size_t count) {
  std::mt19937_64 random(count);
  std::vector<uint64_t> values(count);
  for (uint64_t& value : values) value = random() >> (24 + random() % 40);
  return values;
}

TEST(Sorter, SortsMoreThanFitsInItsMemory) {
  for (const size_t count : {0, 1, 64, 65, 128, 10'000}) {
    std::vector<uint64_t> values = SpreadValues(count), sorted;
    Sorter<uint64_t> sorter(64 * sizeof(uint64_t));
    for (const uint64_t value : values) sorter.Add(value);
    for (sorter.Sort(); const uint64_t* value = sorter.Front(); sorter.Pop())
      sorted.push_back(*value);
    std::ranges::sort(values);
    EXPECT_EQ(sorted, values);
  }
}

TEST(Sorter, EveryBitOfARecordSurvivesTheFile) {
  using Record = std::array<uint32_t, 7>;  // Not a whole number of words.
  std::mt19937_64 random(1);  // NOLINT(bugprone-random-generator-seed): to be repeatable.
  std::vector<Record> records(20'000), sorted;
  Sorter<Record> sorter(300 * sizeof(Record));
  for (Record& record : records) {
    for (uint32_t& part : record) part = static_cast<int64_t>(random()) >> (32 + random() % 32);
    sorter.Add(record);
  }
  sorter.Drain([&](const Record& record) { sorted.push_back(record); });
  std::ranges::sort(records);
  EXPECT_EQ(sorted, records);
}

TEST(Sorter, KeepsTheOrderOfEqualRecords) {
  struct Record {
    uint64_t key, order;
    bool operator<(const Record& other) const { return key < other.key; }
    bool operator==(const Record&) const = default;
  };
  for (const uint64_t disorder : {1, 5, 100, 100'000}) {
    std::vector<Record> records, sorted;
    Sorter<Record> sorter(disorder % 10 == 0 ? 1000 : 1 << 20);
    for (const uint64_t value : SpreadValues(3001)) {
      sorter.Add(
          records.emplace_back(Record{(records.size() + value % disorder) / 8, records.size()}));
    }
    sorter.Drain([&](const Record& record) { sorted.push_back(record); });
    std::stable_sort(records.begin(), records.end());
    EXPECT_EQ(sorted, records);
  }
}

// The second finds no memory to spare, and has batches both in its file and in chunks.
TEST(Sorter, SharesMemoryWithOthers) {
  struct Record {
    uint64_t key, order;
    std::array<uint64_t, 30> rest{};
    bool operator<(const Record& other) const { return key < other.key; }
  };
  Sequence<Record> first;
  uint64_t count = 0;
  while (!Chunk::AreScarce()) first.Add({0, count++});
  const std::vector<uint64_t> values = SpreadValues(30'000);
  Sorter<Record> second;
  std::vector<std::pair<uint64_t, uint64_t>> expected, sorted;
  for (const uint64_t value : values) {
    second.Add({value, expected.size()});
    expected.emplace_back(value, expected.size());
  }
  second.Drain([&](const Record& record) { sorted.emplace_back(record.key, record.order); });
  std::ranges::sort(expected);
  EXPECT_EQ(sorted, expected);

  uint64_t in_order = 0;
  first.Drain([&](const Record& record) { in_order += record.order == in_order; });
  EXPECT_EQ(in_order, count);
  EXPECT_FALSE(Chunk::AreScarce());
}

TEST(Sorter, AReaderMayStopEarlyAndOutliveIt) {
  Sorter<uint64_t> sorter(1 << 16);
  for (uint64_t value = 500'000; value-- > 0;) sorter.Add(value);
  sorter.Sort();
  auto reader = std::exchange(sorter, {}).Read();
  for (uint64_t value = 0; value < 200'000; ++value, reader.Pop())
    ASSERT_EQ(*reader.Front(), value);
}

TEST(Sorter, CanBeReadByManyAtOnce) {
  for (const size_t count : {10, 1000}) {
    std::vector<uint64_t> values = SpreadValues(count);
    Sorter<uint64_t> sorter(64 * sizeof(uint64_t));
    for (const uint64_t value : values) sorter.Add(value);
    sorter.Sort();
    std::ranges::sort(values);
    auto slow = sorter.Read();
    for (const uint64_t value : values) {
      ASSERT_EQ(*slow.Front(), value);
      slow.Pop();
      ASSERT_EQ(*sorter.Read().Front(), values[0]);
    }
    EXPECT_EQ(slow.Front(), nullptr);
  }
}

TEST(Sorter, RefusesToBeUsedOutOfOrder) {
  Sorter<int> sorter;
  sorter.Add(1);
  EXPECT_THROW(sorter.Front(), std::logic_error);
  sorter.Sort();
  EXPECT_THROW(sorter.Add(2), std::logic_error);
  EXPECT_THROW(sorter.Sort(), std::logic_error);
  sorter.Pop();
  EXPECT_THROW(sorter.Pop(), std::logic_error);
}

struct Key {
  uint64_t number;

  auto operator<=>(const Key&) const = default;
  struct Hash {
    size_t operator()(Key key) const { return key.number; }
  };
};
struct Total {
  uint64_t sum = 0;

  void Add(Total other) { sum += other.sum; }
};

TEST(Sums, HaveEachKeyOnceHoweverManyThereAre) {
  constexpr uint64_t kKeys = 100'000;
  Sums<Key, Total> sums;
  for (uint64_t i = 0; i < 3 * kKeys; ++i) sums.Add({i * 7919 % kKeys}, {i * 7919 % kKeys});
  sums.Sort();
  uint64_t next = 0;
  sums.ForEach([&](Key key, Total total) {
    ASSERT_EQ(key.number, next++);
    ASSERT_EQ(total.sum, 3 * key.number);
  });
  EXPECT_EQ(next, kKeys);
}

}  // namespace
}  // namespace gpuprof
