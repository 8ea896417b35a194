// A rule recognises a pattern among the losses, and words its remedy. It is a function in this
// folder, and a line in advice.cc.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "viewer-export/reports/advice/losses.h"

namespace gpuprof::advice {

inline constexpr uint64_t kLargestScalar = 64;  // In bytes: a copy of a few numbers.

inline constexpr std::string_view kRemedyAtBarrier =
    "At a barrier, share the iterations more evenly, as with schedule(dynamic), or use fewer "
    "threads for short regions. At a critical section, move work out of it.";

// It becomes a finding if its scenario saves enough.
struct Proposal {
  std::string_view rule;
  Name site;
  uint64_t loss;  // On the critical path, or 0 if only the saving tells.
  Scenario scenario;
  std::string message;  // The evidence, then what to try.
  Name place{};         // Its name in Losses::too_small, if another finding can take its losses in.
  // It explains the loss of the proposal before it, if that one's remedy saves under half as much.
  bool is_second_choice = false;
  enum class Role : uint8_t { kOther, kWaitForGpu, kWorkOfHost, kFaultOfHost } role = Role::kOther;
  uint64_t occasions = 0;  // How often such a wait or work left the GPU idle.
  double attainable = 1;   // The part of the saving that its remedy gives, which must be enough.
  // Another remedy, whose saving the message gives too, if that differs.
  struct Alternative {
    std::string_view words;
    Scenario scenario;
    // If that saves next to nothing, the ranks have equal work and take turns at it, as this says.
    std::string if_futile{};
  };
  std::optional<Alternative> alternative{};
};
using Proposals = std::vector<Proposal>;

// Each marks the losses that it explains, and leaves the rest to those after it.
void FindLateRanks(Losses& losses, Proposals& proposals);
void FindStarvedWaits(Losses& losses, Proposals& proposals);
void FindBarriers(Losses& losses, Proposals& proposals);
void FindLateReceivers(Losses& losses, Proposals& proposals);
void FindCommunication(Losses& losses, Proposals& proposals);
void FindAllocations(Losses& losses, Proposals& proposals);
void FindCopies(Losses& losses, Proposals& proposals);
void FindSynchronisations(Losses& losses, Proposals& proposals);
void FindTinyKernels(Losses& losses, Proposals& proposals);
void FindIdleWorkers(Losses& losses, Proposals& proposals);
void FindTurnover(Losses& losses, Proposals& proposals);
void FindPickling(Losses& losses, Proposals& proposals);
void FindUnevenRegions(Losses& losses, Proposals& proposals);
void FindContention(Losses& losses, Proposals& proposals);
void FindStarvedWork(Losses& losses, Proposals& proposals);
void FindHostDelays(Losses& losses, Proposals& proposals);

}  // namespace gpuprof::advice
