#include "collector/flight_recorder/incident_board.h"

#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>

namespace gpuprof {
namespace {

std::string Taken(IncidentBoard& board, uint64_t now, uint64_t posted_by) {
  board.Poll(now);
  const std::optional<NamedIncident> taken = board.Take(posted_by);
  return taken ? taken->name + " " + std::to_string(taken->incident.duration) : "none";
}

TEST(IncidentBoard, TheLastOfSimultaneousPostsCountsOnceForTheWholeRun) {
  std::string folder = testing::TempDir() + "board-XXXXXX";
  ASSERT_NE(mkdtemp(folder.data()), nullptr);
  IncidentBoard first(folder, "run"), second(folder, "run"), worker(folder, "run");
  IncidentBoard stranger(folder, "another run");
  first.Post({{.duration = 501}, "first"}, 100);
  EXPECT_EQ(Taken(worker, 100, 50), "none");
  second.Post({{.duration = 500}, "second"}, 101);
  IncidentBoard latecomer(folder, "run");
  for (IncidentBoard* board : {&first, &second, &worker}) {
    EXPECT_EQ(Taken(*board, 150, 100), "none");
    EXPECT_EQ(Taken(*board, 200, 150), "second 500");
    EXPECT_EQ(Taken(*board, 300, 300), "none");
  }
  EXPECT_EQ(Taken(stranger, 300, 300), "none");
  EXPECT_EQ(Taken(latecomer, 300, 300), "none");
  std::filesystem::remove_all(folder);
}

}  // namespace
}  // namespace gpuprof
