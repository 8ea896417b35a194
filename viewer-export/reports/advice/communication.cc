// Communication that no computation hides.
#include <fmt/core.h>

#include "viewer-export/base/quantities.h"
#include "viewer-export/model/mpi_calls.h"
#include "viewer-export/reports/advice/rule.h"

namespace gpuprof::advice {
namespace {

// From about this size, a message's time is that of its bytes.
constexpr uint64_t kLargeMessage = 1 << 20;

std::string RemedyFor(const Cost& cost, uint64_t size) {
  if (cost.IsOnStream()) {
    return "Start it earlier and on a stream of its own, so that kernels overlap it; or send less, "
           "in larger buckets or a narrower type.";
  }
  if (mpi::ManagesCommunicators(cost.name) ||
      mpi::IsInFamily(cost.name, "MPI_Win_create", "MPI_Win_allocate", "MPI_Win_free")) {
    return "Make the communicator or window once, and keep it.";
  }
  const std::string less = size < kLargeMessage
                               ? "send fewer and larger messages"
                               : fmt::format("send less than these {} a call", ReadableBytes(size));
  if (mpi::IsInFamily(cost.name, "MPI_Wait")) {
    return "Start the transfers earlier, and compute what does not need them before this wait; "
           "or " +
           less + ".";
  }
  return "Start the transfers without blocking, and compute meanwhile; or " + less + ".";
}

std::string_view HintForPyTorch(std::string_view name) {
  const auto is = [&](std::string_view of_gloo, std::string_view of_nccl) {
    return name.starts_with(of_gloo) ||
           (name.starts_with("nccl") && name.find(of_nccl) != name.npos);
  };
  if (is("gloo:all_reduce", "AllReduce"))
    return " If DDP accumulates gradients, put all passes but the last in no_sync().";
  if (is("gloo:all_gather", "AllGather"))
    return " If FSDP gathers parameters, wrap larger units, or set reshard_after_forward=False.";
  return "";
}

std::string_view WhatElseItHolds(uint64_t time, uint64_t unmatched) {
  if (2 * unmatched > time) {
    return "These calls could not be matched with their other side, so some of that may be "
           "waiting for a late rank. If any rank's trace is missing, read all ranks together.";
  }
  return "Waiting for late ranks is not counted in that.";
}

}  // namespace

void FindCommunication(Losses& losses, Proposals& proposals) {
  const Group all = losses.All(IsTransfer);
  if (all.time < losses.Floor()) return;
  const Cost& heaviest = all.Heaviest().cost;
  const auto is_there = [&](const Cost& cost) {
    return cost.site == heaviest.site && cost.name == heaviest.name;
  };
  const uint64_t there = all.TimeOf([&](const Loss& loss) { return is_there(loss.cost); });
  const uint64_t unmatched = all.TimeOf([](const Loss& loss) { return loss.cost.is_unmatched; });
  const std::string_view name = heaviest.name.View();
  const auto [calls, bytes] = losses.UsesOf(is_there);
  proposals.push_back(
      {"exposed-communication",
       heaviest.site,
       all.time,
       {.ideal_network = true},
       fmt::format(
           "For {} the run did nothing but communicate, {} of it in {} calls of {} here{}. {} {}{}",
           ReadableTime(all.time), ReadableTime(there), calls, name.substr(0, name.find('(', 1)),
           Surroundings(all), WhatElseItHolds(all.time, unmatched),
           RemedyFor(heaviest, bytes / std::max<uint64_t>(calls, 1)), HintForPyTorch(name))});
  all.Explain();
}

}  // namespace gpuprof::advice
