// Slow steps that only samples explain.
#include <gmock/gmock.h>

#include <functional>
#include <sstream>

#include "tests/unit/viewer/mpi_program.h"

namespace gpuprof::test {
namespace {

constexpr uint64_t kDelay = 430 * kUs;

// Each step is half a sampling period long. Returns the site and extra time of each slow one.
std::vector<std::pair<std::string, int64_t>> Blames(const std::function<bool(int)>& is_slow) {
  MpiProgram program(1);
  for (int step = 0; step < 1000; ++step) {
    program.SampledWork(0, "forward", 211 * kUs);
    program.SampledWork(0, "backward", 302 * kUs);
    if (is_slow(step)) program.SampledWork(0, "log", kDelay);
    program.Allreduce();
  }
  std::istringstream rows(Read(program.Traces(), "steps", "phase extra_ns site").rows);
  std::vector<std::pair<std::string, int64_t>> blames;
  for (std::string row; std::getline(rows, row);) {
    if (row.starts_with("slow"))
      blames.emplace_back(row.substr(row.rfind('|') + 2), std::stoll(row.substr(7)));
  }
  return blames;
}

TEST(SlowSteps, ShorterThanASampleAreExplainedByEachOther) {
  const auto blames = Blames([](int step) { return step % 10 == 5; });
  EXPECT_EQ(blames.size(), 100);
  for (const auto& [site, extra] : blames) {
    EXPECT_EQ(site, "log (app.cu:1)");
    EXPECT_NEAR(extra, kDelay, 0.15 * kDelay);
  }
}

TEST(SlowSteps, NameNoLineThatASampleHitByChance) {
  std::set<std::string> sites;
  for (int slow = 500; slow < 512; ++slow) {
    for (const auto& [site, extra] : Blames([&](int step) { return step == slow; }))
      sites.insert(site);
  }
  EXPECT_THAT(sites, testing::ElementsAre("[too few samples]", "log (app.cu:1)"));
}

}  // namespace
}  // namespace gpuprof::test
