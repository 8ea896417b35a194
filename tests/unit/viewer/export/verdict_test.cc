#include <gmock/gmock.h>

#include <nlohmann/json.hpp>

#include "tests/unit/viewer/times.h"
#include "tests/unit/viewer/trace_builder.h"
#include "viewer-export/base/quantities.h"

namespace gpuprof::test {
namespace {

// Rank 1 comes to the barrier 30 ms late.
std::string RankOf(uint32_t rank) {
  TraceBuilder t;
  t.process.run_is_shared = true;
  t.process.rank = Rank{rank};
  t.process.world_size = 2;
  t.Launch(0, 0, 1, {{"step"}}).Kernel(0, 8 * kMs, "gemm", 1).Sample(9 * kMs, kMs, {{"main"}});
  t.Mpi((10 + 30 * rank) * kMs, 41 * kMs, "MPI_Barrier", {{TransferType::kSynchronising, 1}});
  return t.Bytes(50 * kMs);
}

std::string VerdictOnPage(const std::string& page) {
  const size_t start = page.rfind(R"({"title":)");
  const auto data =
      nlohmann::json::parse(page.substr(start, page.find("</script>", start) - start));
  std::string text;
  for (const auto& section : data["verdict"]) {
    text += section["headline"].get<std::string>() + '\n';
    for (const auto& cost : section["costs"]) {
      const std::string what = cost["what"], code = cost["code"];
      text += fmt::format("{:6.1f}% {:>8}  {}{}\n",
                          100 * cost["time"].get<double>() / section["whole"].get<double>(),
                          ReadableTime(cost["time"]), what.empty() ? "" : what + ' ', code);
    }
  }
  return text;
}

TEST(Verdict, IsTheSameInTheSummaryAndOnThePage) {
  const std::string expected = R"(GPU busy 100.0% of 16.0 ms on 2 devices (100% to 100%)
 100.0%  16.0 ms  kernel gemm
CPU time 2.00 ms
 100.0%  2.00 ms  main
MPI and NCCL calls 32.0 ms, 30.0 ms of it waiting; rank 1 caused 30.0 ms of that
 100.0%  32.0 ms  MPI_Barrier
)";
  auto files = Convert({RankOf(0), RankOf(1)});
  EXPECT_THAT(files["summary.txt"], testing::HasSubstr("\n\n" + expected + '\n'));
  EXPECT_EQ(VerdictOnPage(files["report.html"]), expected);
}

}  // namespace
}  // namespace gpuprof::test
