// The host waits for the GPU again and again, so that the GPU then waits for the host.
#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <utility>

#include "viewer-export/base/quantities.h"
#include "viewer-export/reports/advice/rule.h"

namespace gpuprof::advice {
namespace {

constexpr size_t kMostSites = 8;

// The copies to the GPU at the site of a wait, if it is there for their sake.
CostTable::Uses AwaitedUploads(const Losses& losses, const Cost& wait) {
  const auto here = [&](const auto& test) {
    return losses.UsesOf([&](const Cost& cost) { return cost.site == wait.site && test(cost); });
  };
  const CostTable::Uses uploads = here([](const Cost& cost) { return cost.is_upload; });
  const uint64_t waits =
      here([](const Cost& cost) { return cost.form == Cost::Form::kGpuWait; }).count;
  // PyTorch's copy also launches kernels, where it changes a type.
  const bool is_copy = IsAt(wait, "aten::copy_");
  const uint64_t others = here([&](const Cost& cost) {
                            return cost.is_download || (cost.kind == PathKind::kKernel && !is_copy);
                          }).count;
  return 2 * uploads.count > waits && 2 * others <= waits ? uploads : CostTable::Uses();
}

Proposal ProposalFor(const Losses& losses, const Group& group) {
  // The copy may be on the line before.
  const Name function = group.Heaviest().cost.function;
  const CostTable::Uses copies = losses.UsesOf([&](const Cost& cost) {
    return cost.form == Cost::Form::kOperation && cost.is_download && cost.function == function;
  });
  const Cost& cost = group.Heaviest().cost;
  // A framework's blocking copy is an asynchronous one and a wait, on one line.
  const auto blocks = [&](const Cost& copy) {
    return copy.form == Cost::Form::kOperation && copy.is_download && copy.function == function &&
           (copy.is_blocking || copy.site == cost.site);
  };
  const CostTable::Uses uploads = AwaitedUploads(losses, cost);
  const std::string evidence = fmt::format(
      "The host waited for the GPU here{}, in {}, {} times. Each time, the GPU then had nothing to "
      "run until the host had launched more.",
      Surroundings(group), cost.call.View(), group.Waits());
  Proposal proposal{.site = group.key,
                    .loss = 0,
                    .scenario = {.no_sync = {AsOption(group.key)}},
                    .role = Proposal::Role::kWaitForGpu,
                    .occasions = group.Waits()};
  if (uploads.count != 0) {
    proposal.rule = "sync-copies";
    proposal.message = fmt::format(
        "{} It waits for a copy of {} to the GPU, as .to(device) and torch.tensor(device=...) do. "
        "Keep that data on the GPU, or copy it from pinned memory without the wait "
        "(non_blocking=True).",
        evidence, ReadableBytes(uploads.bytes / uploads.count));
  } else if (copies.count != 0 && copies.bytes / copies.count <= kLargestScalar) {
    proposal.rule = "scalar-sync";
    proposal.message =
        evidence +
        " It waits for a few bytes, as .item(), float() or an `if` on a tensor do. Keep "
        "the value on the GPU, or read it only every so many steps.";
  } else if (losses.UsesOf(blocks).count != 0) {
    proposal.rule = "sync-copies";
    proposal.message =
        evidence +
        " Copy to pinned memory without blocking (cudaMemcpyAsync, or non_blocking=True "
        "in PyTorch), and wait only where the data is needed.";
  } else {
    proposal.rule = "needless-sync";
    proposal.message =
        evidence +
        " If it only keeps work in order, remove it: a stream does that, and cudaStreamWaitEvent "
        "orders two. If the host needs a result or a buffer here, launch the next work first, and "
        "wait for that one's event alone.";
  }
  return proposal;
}

}  // namespace

void FindSynchronisations(Losses& losses, Proposals& proposals) {
  std::vector<Group> groups = losses.GroupBy(
      [](const Loss& loss) { return loss.cost.form == Cost::Form::kGpuWait; }, SiteKey);
  // A wait that directly follows another finds nothing to wait for, until that one is gone.
  std::map<Name, std::vector<std::string>> idle_waits;  // By function.
  for (const Group& group : groups) {
    if (group.Waits() < 2)
      idle_waits[group.Heaviest().cost.function].push_back(AsOption(group.key));
  }
  // One wait, as at the end, is no habit.
  std::erase_if(groups, [](const Group& group) { return group.Waits() < 2; });
  std::ranges::stable_sort(groups, std::greater(), &Group::Waits);
  groups.resize(std::min(groups.size(), kMostSites));
  for (const Group& group : groups) proposals.push_back(ProposalFor(losses, group));
  if (groups.empty()) return;

  // Removing one wait of several may only move it to the next.
  Proposal all = ProposalFor(losses, groups[0]);
  std::vector<std::string>& sites = all.scenario.no_sync;
  sites = {};
  for (const Group& group : groups) {
    sites.push_back(AsOption(group.key));
    std::ranges::move(std::exchange(idle_waits[group.Heaviest().cost.function], {}),
                      std::back_inserter(sites));
  }
  if (sites.size() < 2) return;
  all.message += fmt::format(
      " The saving needs the waits at {} other line{} gone too, which the command lists.",
      sites.size() - 1, sites.size() == 2 ? "" : "s");
  proposals.push_back(std::move(all));
}

}  // namespace gpuprof::advice
