#include <gmock/gmock.h>

#include "tests/unit/viewer/trace_builder.h"

namespace gpuprof::test {
namespace {

// Counts the ranges that are longer than its parameter.
struct LongRanges : Fact {
  LongRanges(Facts& /*facts*/, int64_t its_least) : least(its_least) {}

  void OnRange(const Range& range) override { count += range.end - range.start > least; }
  void Merge(Fact& other) override { count += static_cast<LongRanges&>(other).count; }
  void Serialise(Archive& archive) override { archive(count); }

  int64_t least;
  int count = 0;
};

struct Dependent : TraceFact {
  explicit Dependent(Facts& facts) : ranges(facts.Get<LongRanges>(int64_t{0})) {}

  void OnRange(const Range& /*range*/) override { seen.push_back(ranges.count); }

  const LongRanges& ranges;
  std::vector<int> seen;
};

std::string TwoRanges(uint32_t rank) {
  TraceBuilder t;
  t.process.rank = Rank{rank};
  return t.Push(0, "a").Pop(5).Push(10, "b").Pop(30).Bytes();
}

TEST(Facts, AreDerivedOnceForEachSetOfParametersAndBeforeTheirReaders) {
  const Job job = OpenJob({TwoRanges(0)}, {});
  Facts facts(job);
  const Dependent& dependent = facts.Get<Dependent>();
  EXPECT_EQ(&facts.Get<LongRanges>(int64_t{0}), &dependent.ranges);
  const LongRanges& longer = facts.Get<LongRanges>(int64_t{10});
  Notes notes;
  facts.ReadInOrder(job.share, notes);
  EXPECT_THAT(dependent.seen, testing::ElementsAre(1, 2));
  EXPECT_EQ(longer.count, 1);
}

TEST(Facts, OfAllTracesAreMerged) {
  const Job job = OpenJob({TwoRanges(0), TwoRanges(0), TwoRanges(1)}, {});
  Notes notes;
  const auto facts = DeriveFacts(job, [](Facts& some) { some.Get<Dependent>(); }, notes);
  EXPECT_EQ(facts->Get<LongRanges>(int64_t{0}).count, 6);
}

TEST(Facts, RefuseWhatWouldGiveAWrongNumber) {
  const Job job = OpenJob({TwoRanges(0), TwoRanges(1)}, {});
  Facts facts(job), ended(job);
  Notes notes;
  facts.Read(job.share[0], notes);
  EXPECT_THROW(facts.Get<Dependent>(), std::logic_error);  // It has missed events.
  EXPECT_THROW(facts.Read(job.share[1], notes), std::logic_error);
  EXPECT_THROW(ended.Merge(facts), std::logic_error);
}

}  // namespace
}  // namespace gpuprof::test
