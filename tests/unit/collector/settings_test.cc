#include "collector/settings.h"

#include <gtest/gtest.h>

namespace gpuprof {
namespace {

ParsedSettings Parse(const char* entry) {
  const char* environment[] = {"PATH=/bin", entry, "GPROF_INTERNAL_ANYTHING=1", nullptr};
  return ParseSettings(environment);
}

TEST(Settings, Durations) {
  EXPECT_EQ(ParseDuration("500ms"), 500'000'000);
  EXPECT_EQ(ParseDuration(" 2M "), 120'000'000'000);
  EXPECT_EQ(ParseDuration("1.5 h"), 5'400'000'000'000);
  EXPECT_EQ(ParseDuration(".25"), 250'000'000);
  EXPECT_EQ(ParseDuration("0.000000001s"), 1);
  for (const char* bad : {"", ".", "s", "-1", "1.2.3", "1,5s", "1e3", "3 days", "99999999999h"}) {
    EXPECT_EQ(ParseDuration(bad), std::nullopt) << bad;
  }
}

TEST(Settings, Sizes) {
  EXPECT_EQ(ParseSize("4G"), 4'294'967'296);
  EXPECT_EQ(ParseSize("1.5 MiB"), 1'572'864);
  EXPECT_EQ(ParseSize("2kb"), 2048);
  EXPECT_EQ(ParseSize("G"), std::nullopt);
}

TEST(Settings, Ranks) {
  const RankSet ranks = ParseRanks("0, 4 - 7").value_or(RankSet{});
  std::string members;
  for (uint32_t rank = 0; rank < 10; ++rank) members += ranks.Contains(rank) ? 'x' : '.';
  EXPECT_EQ(members, "x...xxxx..");
  for (const char* bad : {"", "1,", "-1", "1-2-3", "7-4", "4294967296"}) {
    EXPECT_FALSE(ParseRanks(bad)) << bad;
  }
}

TEST(Settings, SourcesReplaceOrAdjustTheDefault) {
  const auto sources = [](const char* entry) { return Parse(entry).settings.sources.ToString(); };
  EXPECT_EQ(sources("GPROF_TRACE="), "cuda,nvtx,cpu,python,mpi,distributed");
  EXPECT_EQ(sources("GPROF_TRACE= NVTX , cuda"), "cuda,nvtx");
  EXPECT_EQ(sources("GPROF_TRACE=+osrt,-cpu"), "cuda,nvtx,python,mpi,distributed,osrt");
  EXPECT_EQ(sources("GPROF_TRACE=all,-cuda,-shapes"),
            "nvtx,cpu,python,mpi,distributed,osrt,torch,memory");
  EXPECT_EQ(sources("GPROF_TRACE=none"), "none");
  EXPECT_EQ(sources("GPROF_TRACE=nvtx,typo"), "cuda,nvtx,cpu,python,mpi,distributed");
}

TEST(Settings, PathsAndNamesAreKeptAsTyped) {
  EXPECT_EQ(Parse("GPROF_OUTPUT= My Traces=1").settings.output, " My Traces=1");
  EXPECT_TRUE(Parse("GPROF_RUN=Abc").problems.empty());
}

TEST(Settings, OnlyANumberFixesTheSampleRate) {
  for (const char* entry : {"GPROF_SAMPLE_HZ=", "GPROF_SAMPLE_HZ= Auto", "GPROF_SAMPLE_HZ=0"}) {
    EXPECT_EQ(Parse(entry).settings.sample_hz, 1000) << entry;
    EXPECT_TRUE(Parse(entry).settings.sample_hz_may_fall) << entry;
  }
  EXPECT_FALSE(Parse("GPROF_SAMPLE_HZ=1000").settings.sample_hz_may_fall);
}

TEST(Settings, KeepWhenNamesARangeAndTurnsTheFlightRecorderOn) {
  const Settings settings = Parse("GPROF_KEEP_WHEN= GET /a->b > 1.5 MS").settings;
  EXPECT_EQ(settings.keep_when.value_or(SlowRange{}).name, "GET /a->b");
  EXPECT_EQ(settings.keep_when.value_or(SlowRange{}).limit_ns, 1'500'000);
  EXPECT_EQ(settings.keep_last_ns, 30'000'000'000);
  for (const char* bad : {"GPROF_KEEP_WHEN=request", "GPROF_KEEP_WHEN=>1s", "GPROF_KEEP_WHEN=a>0",
                          "GPROF_KEEP_WHEN=a>soon"}) {
    EXPECT_EQ(Parse(bad).problems.size(), 1) << bad;
    EXPECT_EQ(Parse(bad).settings.keep_last_ns, 0) << bad;
  }
}

TEST(Settings, EachHasAFlag) {
  EXPECT_EQ(AllSettings()[2].variable, "GPROF_SAMPLE_HZ");
  EXPECT_EQ(AllSettings()[2].Flag(), "--sample-hz");
}

}  // namespace
}  // namespace gpuprof
