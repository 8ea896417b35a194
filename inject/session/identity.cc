#include "inject/session/identity.h"

#include <algorithm>
#include <array>

#include "collector/base/clock.h"
#include "inject/session/environment.h"
#include "inject/session/gate.h"
#include "inject/session/session.h"

namespace gpuprof {
namespace {

using format::Library;
using format::Membership;

constexpr const char* kAncestorsVariable = "GPROF_INTERNAL_ANCESTORS";
constexpr const char* kChoiceVariable = "GPROF_INTERNAL_CHOSEN";

enum class Choice : char { kOpen = '?', kChosen = '1', kLeftOut = '0' };

// The group that the process has its rank from.
struct alignas(8) World {
  Library library;
  uint32_t size;
};

constinit std::atomic<World> world{};
constinit std::atomic<Choice> choice{Choice::kOpen};
// The value of kChoiceVariable, changed in place since setenv is not thread-safe.
constinit char* choice_for_children = nullptr;
constinit std::array<uint32_t, format::kMaxAncestors> ancestors{};  // 0 after the last.
constinit bool is_forked = false;

void AddParent(uint32_t pid) {
  if (ancestors[0] == pid) return;
  std::shift_right(ancestors.begin(), ancestors.end(), 1);
  ancestors[0] = pid;
}

uint32_t LaunchersSize() {
  return is_forked || ThePlan().is_worker ? 0 : ThePlan().process.world_size;
}

// A group of one says nothing: under torchrun, each rank that starts MPI gets a world of its own.
// Otherwise the first group of a library is its world, and the larger world is the job's.
bool GivesRank(const Membership& joined, World present) {
  if (!ThePlan().settings.rank_from.empty() || joined.library == present.library) return false;
  if (joined.size < 2) return joined.is_spawned;
  const bool is_launchers = present.library == Library::kNone;
  switch (joined.library) {
    case Library::kMpi:
      return joined.size >= present.size;
    case Library::kTorch:
      // A fake backend, as for estimates of memory, may claim any size and never connects.
      if (is_launchers && joined.group == 0 && LaunchersSize() > 1)
        return joined.size == LaunchersSize();
      return present.library == Library::kMpi
                 ? joined.size > present.size
                 : joined.size >= (is_launchers ? LaunchersSize() : present.size);
    default:
      return is_launchers && joined.size > ThePlan().process.world_size;
  }
}

void Choose(Choice chosen) {
  choice = chosen;
  if (choice_for_children != nullptr) *choice_for_children = static_cast<char>(chosen);
  TheRecorder()->SetWanted(IsWanted());
}

// A spawned world's ranks follow its parents' and those of earlier spawns, which it does not know.
bool MayBeChosen(const RankSet& chosen, const Membership& joined, uint32_t parents) {
  if (!joined.is_spawned) return chosen.Contains(joined.rank);
  return std::ranges::any_of(
      chosen.ranges, [&](const auto& range) { return range.second >= parents + joined.rank; });
}

void TakeRank(const Membership& joined, uint32_t parents) {
  Recorder& recorder = *TheRecorder();
  const Plan& plan = ThePlan();
  if (plan.settings.ranks) {
    Choose(MayBeChosen(*plan.settings.ranks, joined, parents) ? Choice::kChosen : Choice::kLeftOut);
  }
  if (IsLeftOut() && joined.library != Library::kNccl) {  // NCCL's word may be retracted.
    recorder.Activate();                                  // It is the writer that ends a recording.
    recorder.Finish({format::Ending::kLimit, MonotonicNs()}, 0);
  } else if (joined.rank != plan.process.rank || joined.size != plan.process.world_size) {
    // The file of a rank that is killed from here on must not pass for another's.
    recorder.Flush(200 * kMillisecond);
  }
}

}  // namespace

void JoinGroup(Membership membership, uint32_t parents) {
  if (!RecordingMayGoOn() || TheRecorder() == nullptr || membership.rank >= membership.size) return;
  const ErrnoGuard errno_guard;
  World present = world;
  do {
    membership.gives_rank = GivesRank(membership, present);
  } while (membership.gives_rank &&
           !world.compare_exchange_weak(present, {membership.library, membership.size}));
  if (membership.group == 0 && !membership.gives_rank) return;
  if (!memberships.Add(membership)) {
    StoreRemark(
        {"too many process groups and communicators: messages in the later ones have no "
         "peer, and their waits are not counted"});
  }
  if (membership.gives_rank) TakeRank(membership, parents);
}

void RetractRank(Library library) {
  World present = world;
  if (present.library != library || present.size == 0 || TheRecorder() == nullptr ||
      !world.compare_exchange_strong(present, {library, 0})) {
    return;
  }
  const uint32_t rank = ThePlan().process.rank;
  memberships.Add({.rank = rank, .size = rank + 1, .gives_rank = true});
  Choose(Choice::kOpen);
}

uint32_t WorldSize() {
  const uint32_t size = world.load().size;
  return size != 0 ? size : ThePlan().process.world_size;
}

bool IsWanted() { return choice == Choice::kOpen ? !ThePlan().is_on_trial : !IsLeftOut(); }
bool IsLeftOut() { return choice == Choice::kLeftOut; }

std::vector<uint32_t> Ancestors() { return {ancestors.begin(), std::ranges::find(ancestors, 0U)}; }

void ResetIdentityInChild(pid_t parent) {
  AddParent(parent);
  is_forked = true;
  world = World{};
  memberships.Clear();
}

// Shells and fork servers lie between a rank and its helpers, and have no trace.
void InheritAncestors() {
  const std::vector<std::string_view> inherited = Split(GetVariable(kAncestorsVariable), ',');
  const uint32_t own = ProcessId();
  for (size_t i = inherited.size(); i-- > 0;) {
    const uint64_t pid = ParseUnsigned(inherited[i]).value_or(own);
    if (pid != own && pid != 0) AddParent(pid);
  }
  if (const pid_t parent = getppid(); parent > 1) AddParent(parent);
  std::string list = std::to_string(own);
  for (const uint32_t pid : Ancestors()) list += "," + std::to_string(pid);
  SetVariable(kAncestorsVariable, list);
}

std::optional<bool> InheritChoice(bool has_chosen_ranks) {
  if (!has_chosen_ranks) return std::nullopt;
  if (GetVariable(kChoiceVariable).size() != 1) SetVariable(kChoiceVariable, "?");
  const std::string_view value = GetVariable(kChoiceVariable);
  if (value.size() != 1) return std::nullopt;
  choice_for_children = const_cast<char*>(value.data());
  if (value != "0" && value != "1") return std::nullopt;
  return value == "1";
}

void DisownDescendants() {
  SetVariable(kAncestorsVariable, "");
  SetVariable(kChoiceVariable, "");
}

}  // namespace gpuprof
