// Copies during which no kernel runs.
#include <fmt/core.h>

#include "viewer-export/base/quantities.h"
#include "viewer-export/reports/advice/rule.h"

namespace gpuprof::advice {
namespace {

// Up to this, a copy takes about as long whatever its size.
constexpr uint64_t kLargestTiny = 64 << 10;
constexpr uint64_t kMostTimeBetween = 10;  // As a multiple of the copies' own.

constexpr std::string_view kPin =
    "Pin the memory once and reuse it (cudaMallocHost, cudaHostRegister, or pin_memory in PyTorch)";

// `site` is empty for copies all over the program.
void Propose(Losses& losses, const Group& group, Name site, Proposals& proposals) {
  const Name shown = group.Heaviest().cost.site;
  const auto uses = [&](bool Cost::* flag) {
    return losses.UsesOf([&](const Cost& cost) {
      return cost.kind == PathKind::kCopy && cost.form == Cost::Form::kOperation &&
             cost.site == shown && (flag == nullptr || cost.*flag);
    });
  };
  const auto [count, bytes] = uses(nullptr);
  if (count == 0) return;
  const auto is_mostly = [&, all = count](bool Cost::* flag) { return 2 * uses(flag).count > all; };
  const uint64_t size = bytes / count;
  const bool is_pageable = is_mostly(&Cost::is_pageable) && size > kLargestScalar;
  const bool is_tiny = size <= kLargestTiny && is_mostly(&Cost::follows_copy);
  // What such a copy costs is the wait that comes with it.
  if (size <= kLargestScalar && is_mostly(&Cost::is_download) &&
      (!is_tiny || is_mostly(&Cost::is_blocking)))
    return;

  // One copy in place of many also spares the host's time between them.
  const Group between = losses.All([&](const Loss& loss) {
    return is_tiny && loss.cost.kind == PathKind::kHost && loss.cost.site == site &&
           !WaitsForGpu(loss.cost);
  });
  const uint64_t time = group.time + between.time;
  if (time < losses.Floor()) return;

  Proposal proposal{.site = shown, .loss = time, .scenario = {{{"copy", AsOption(site)}}}};
  std::string remedy;
  if (is_tiny) {
    proposal.rule = "tiny-copies";
    remedy =
        "They follow one another, and each pays for a call of its own. Batch them: keep the "
        "data in one buffer, and copy that once.";
    if (is_pageable) remedy += fmt::format(" {}.", kPin);
  } else if (is_pageable) {
    proposal.rule = "pageable-copies";
    remedy = fmt::format(
        "They use pageable host memory, which the driver must stage through a buffer "
        "of its own. {}, then copy without blocking (cudaMemcpyAsync, or non_blocking=True).",
        kPin);
  } else if (is_mostly(&Cost::is_blocking)) {
    proposal.rule = "sync-copies";
    remedy =
        "They block their thread. Copy without blocking (cudaMemcpyAsync on a stream of its "
        "own, or non_blocking=True in PyTorch), and wait only where the data is needed.";
  } else {
    proposal.rule = "exposed-copies";
    const uint64_t on_gpu = group.TimeOf([](const Loss& loss) { return loss.cost.IsOnStream(); });
    remedy =
        2 * on_gpu > group.time
            ? "No kernel ran meanwhile. Copy ahead of time on a stream of its own, or copy less."
            : "Most of that is the host's time in the calls. Make fewer, or copy less.";
  }
  if (!site.Empty() && is_mostly(&Cost::is_blocking)) proposal.scenario.no_sync = {AsOption(site)};
  proposal.message =
      fmt::format("{} cop{} of {} on average {} made here{}. {} held the run up for {}. {}", count,
                  count == 1 ? "y" : "ies", ReadableBytes(size), count == 1 ? "was" : "were",
                  Surroundings(group), site.Empty() ? "With those of other lines, they" : "That",
                  ReadableTime(time), remedy);
  // A wait that the scenario keeps is left to the rule for those.
  for (Loss* loss : group.members)
    loss->is_explained = !proposal.scenario.no_sync.empty() || !WaitsForGpu(loss->cost);
  if (between.time != 0) {
    proposal.scenario.scales.push_back({"host", AsOption(site)});
    losses.Explain(between, {proposal.scenario.scales.back()});
  }
  proposals.push_back(std::move(proposal));
}

}  // namespace

void FindCopies(Losses& losses, Proposals& proposals) {
  const auto copies = [](const Loss& loss) { return loss.cost.kind == PathKind::kCopy; };
  const size_t earlier = proposals.size();
  for (const Group& group : losses.GroupBy(copies, SiteKey)) {
    if (group.time >= losses.Floor() / kMostTimeBetween)
      Propose(losses, group, group.key, proposals);
  }
  const Group rest = losses.All(copies);
  if (proposals.size() == earlier && rest.time >= losses.Floor())
    Propose(losses, rest, {}, proposals);
}

}  // namespace gpuprof::advice
