#include "viewer-export/derive/graph/scenario.h"

#include <fmt/core.h>

#include <algorithm>

#include "viewer-export/base/shell_word.h"
#include "viewer-export/base/strong_type.h"
#include "viewer-export/derive/graph/targets.h"
#include "viewer-export/model/mpi_calls.h"

namespace gpuprof {
namespace {

std::optional<State> StateNamed(std::string_view name) {
  for (auto number = Raw(State::kRunning); number <= Raw(State::kUnknown); ++number) {
    if (StateName(State{number}) == name) return State{number};
  }
  return std::nullopt;
}

bool IsInRange(const Cost& cost, std::string_view typed) {
  return std::ranges::any_of(cost.Ranges(),
                             [&](std::string_view range) { return NameMatches(range, typed); });
}

bool IsAtCallPath(const Cost& cost, std::string_view typed) {
  std::vector<std::string_view> lines = cost.Callers();
  lines.insert(lines.begin(), cost.site.View());
  for (const std::string_view line : lines) {
    const size_t separator = typed.rfind(kCalls);
    const size_t start = separator != std::string_view::npos ? separator + kCalls.size() : 0;
    if (!HasFileAndLine(line, typed.substr(start))) return false;
    if (separator == std::string_view::npos) return true;
    typed = typed.substr(0, separator);
  }
  return false;
}

}  // namespace

bool IsAt(const Cost& cost, std::string_view typed) {
  constexpr std::string_view kBefore = " [before]";
  if (typed.ends_with(kBefore)) typed.remove_suffix(kBefore.size());
  return NameMatches(cost.site.View(), typed) || cost.function.View() == typed ||
         HasFileAndLine(cost.site.View(), typed) || HasFileAndLine(cost.callee.View(), typed) ||
         cost.call.View() == typed || IsInRange(cost, typed) || cost.region.View() == typed ||
         HasFileAndLine(cost.region.View(), typed) ||
         (typed.find(kCalls) != std::string_view::npos && IsAtCallPath(cost, typed));
}

bool IsReservedName(std::string_view name) { return KindNamed(name) || StateNamed(name); }

bool WaitsForGpu(const Cost& cost) {
  return cost.form == Cost::Form::kGpuWait ||
         (cost.form == Cost::Form::kAllocation &&
          cost.call.View().find("Free") != std::string_view::npos);
}

bool Synchronises(const Cost& cost) { return WaitsForGpu(cost) || mpi::IsBarrier(cost.call); }

bool IsSkippedBy(const Cost& cost, std::string_view no_sync) {
  if (!mpi::IsBlockingSend(cost.call)) return Synchronises(cost) && IsAt(cost, no_sync);
  const size_t at = no_sync.find('@');
  return no_sync.substr(0, at) == cost.call.View() &&
         (at == no_sync.npos || IsAt(cost, no_sync.substr(at + 1)));
}

bool Scale::Matches(const Cost& cost, uint64_t target, bool has_gpu_work) const {
  const std::optional<PathKind> kind = KindNamed(name);
  bool is_named = false;
  if (kind && (kind != PathKind::kKernel || has_gpu_work)) {
    is_named = cost.kind == kind;
  } else if (const std::optional<State> state = StateNamed(name)) {
    is_named = cost.state == state;
  } else if (name == Cost::kTinyKernels) {
    is_named = cost.is_tiny;
  } else {
    // The time until a late rank comes is no part of the call's own.
    const bool is_own = cost.form != Cost::Form::kLateRank || cost.name.View() == name;
    is_named = is_own && ((cost.targets & target) != 0 || NameMatches(cost.name.View(), name) ||
                          NameMatches(cost.call.View(), name) || IsInRange(cost, name) ||
                          (!cost.IsOnStream() && HasFileAndLine(cost.site.View(), name)));
  }
  return is_named && (site.empty() || IsAt(cost, site));
}

Effect Scenario::On(const Cost& cost, bool has_gpu_work) const {
  Effect effect;
  if (keeps_start_up && cost.is_start_up) return effect;
  for (size_t i = 0; i < scales.size(); ++i) {
    const Scale& scale = scales[i];
    if (!scale.Matches(cost, TargetBit(i), has_gpu_work)) continue;
    effect.is_named = true;
    effect.own *= scale.factor;
    const bool names_the_wait =
        StateNamed(scale.name) == cost.state || cost.call.View() == scale.name;
    // A loop that polls would wait just as long without its sleeps.
    if (IsBlocked(cost.state) && cost.state != State::kSleep && names_the_wait)
      effect.wait *= scale.factor;
    if (!names_the_wait && !IsReservedName(scale.name)) effect.of_pool *= scale.factor;
  }
  if (ideal_network && cost.IsTransfer()) effect.own = 0;
  if (std::ranges::any_of(no_sync,
                          [&](const std::string& site) { return IsSkippedBy(cost, site); }))
    effect.wait = 0;
  const bool is_hosts = (cost.kind == PathKind::kHost || cost.kind == PathKind::kLaunch) &&
                        !cost.IsOnStream() && cost.state != State::kGpuWait;
  effect.while_working = ideal_host && is_hosts && !effect.is_named ? 0 : effect.own;
  if (keeps_start_up) effect.own = 1;
  return effect;
}

std::string Scenario::Options() const {
  std::string text;
  if (balance) text += " --balance";
  if (ideal_host) text += " --ideal host";
  if (ideal_network) text += " --ideal network";
  for (const auto& [name, site, factor] : scales) {
    text += " --scale " +
            ShellWord(fmt::format("{}{}{}={}", name, site.empty() ? "" : "@", site, factor));
  }
  for (const std::string& site : no_sync) text += " --no-sync " + ShellWord(site);
  if (keeps_start_up) text += " --keep-start-up";
  if (ranks) {
    const std::string described = DescribeRanks(*ranks);
    text += " --on-rank" + described.substr(described.find(' '));
  }
  return text.empty() ? text : text.substr(1);
}

}  // namespace gpuprof
