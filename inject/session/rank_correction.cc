#include "inject/session/rank_correction.h"

#include <cstdio>

#include "collector/setting_values.h"
#include "inject/session/environment.h"
#include "inject/session/launchers.h"
#include "inject/session/session.h"

namespace gpuprof {
namespace {

// The variable holds the rank and size that the launcher gave, and then the right ones.
constexpr const char* kVariable = "GPROF_INTERNAL_RANK";
constinit char assignment[80] = {};

}  // namespace

void PrepareRankCorrection() {
  const std::string_view inherited = GetVariable(kVariable);
  if (assignment[0] != '\0') return;
  std::snprintf(assignment, sizeof assignment, "%s=%.*s", kVariable,
                static_cast<int>(inherited.size()), inherited.empty() ? "" : inherited.data());
  putenv(assignment);
}

void CorrectRank(uint32_t rank, uint32_t world_size) {
  const Placement detected = DetectPlacement();
  std::snprintf(assignment, sizeof assignment, "%s=%u,%u,%u,%u", kVariable, detected.rank,
                detected.world_size, rank, world_size);
  corrected_rank = {rank, world_size};
  // The file of a rank that is killed from here on must not pass for another's.
  if (Recorder* recorder = TheRecorder()) recorder->Flush(200 * kMillisecond);
}

void InheritRankCorrection(ProcessInfo& process) {
  const std::vector<std::string_view> numbers = Split(GetVariable(kVariable), ',');
  if (numbers.size() != 4 || ParseUnsigned(numbers[0]) != process.rank ||
      ParseUnsigned(numbers[1]) != process.world_size) {
    return;
  }
  process.rank = ParseUnsigned(numbers[2]).value_or(process.rank);
  process.world_size = ParseUnsigned(numbers[3]).value_or(process.world_size);
}

}  // namespace gpuprof
