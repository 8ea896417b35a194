// The `last` report as people read it.
#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <map>

#include "viewer-export/base/quantities.h"
#include "viewer-export/model/transfer.h"
#include "viewer-export/reports/last/last_state.h"
#include "viewer-export/reports/last/open_transfers.h"

namespace gpuprof {
namespace {

using Kind = LastState::Kind;
using Threads = std::vector<const LastState*>;
using Outline = std::vector<OutlineLine>;

constexpr size_t kMostInHeadline = 6, kMostVariants = 4, kMostOtherThreads = 12, kIndent = 2;

struct Group {
  std::string state;
  Threads threads;

  std::set<Rank> Ranks() const {
    std::set<Rank> ranks;
    for (const LastState* thread : threads) ranks.insert(thread->rank);
    return ranks;
  }
  std::string Who() const { return BrieflyRanks(Ranks()); }
};

// The largest first, and then by their first ranks.
std::vector<Group> GroupBy(const Threads& threads,
                           const std::function<std::string(const LastState&)>& state_of) {
  std::vector<Group> groups;
  std::map<std::string, size_t> indexes;
  for (const LastState* thread : threads) {
    const auto [index, is_new] = indexes.try_emplace(state_of(*thread), groups.size());
    if (is_new) groups.push_back({index->first});
    groups[index->second].threads.push_back(thread);
  }
  std::ranges::stable_sort(groups, std::greater(), [](const Group& g) { return g.threads.size(); });
  return groups;
}

// With too many groups to read, ranks are told apart by less.
enum class Detail { kPeers, kNumbers, kNames };

std::string StateOf(const LastState& thread, Detail detail, bool with_communicator) {
  if (thread.kind == Kind::kExited) return "exited";
  std::string text = thread.kind == Kind::kPolling ? "polling in " : "in ";
  text += Numbered(thread.name, detail == Detail::kNames ? std::nullopt : thread.number);
  if (detail == Detail::kNames) return text;
  if (with_communicator && thread.number) text += " on " + CommunicatorName(thread.communicator);
  if (detail == Detail::kPeers && !thread.waits_for.Empty()) {
    text += fmt::format(" {}", thread.waits_for.View());
  }
  if (detail == Detail::kPeers && !thread.holds.Empty()) {
    text += fmt::format(", holding {}", thread.holds.View());
  }
  // NCCL's calls return at once, and a thread that needs their result waits elsewhere.
  if (!thread.Communicates() && thread.unreported.has_nccl && !thread.last_collective.Empty()) {
    text += fmt::format(" after {}", thread.last_collective.View());
  }
  return text;
}

std::vector<Group> GroupsOf(const Threads& leaders) {
  std::set<CommunicatorId> communicators;
  for (const LastState* thread : leaders) {
    if (thread->number) communicators.insert(thread->communicator);
  }
  std::vector<Group> groups;
  for (const Detail detail : {Detail::kPeers, Detail::kNumbers, Detail::kNames}) {
    groups = GroupBy(leaders, [&](const LastState& thread) {
      return StateOf(thread, detail, communicators.size() > 1);
    });
    if (groups.size() <= kMostInHeadline) break;
  }
  std::ranges::stable_partition(groups,
                                [](const Group& g) { return g.threads[0]->Communicates(); });
  return groups;
}

// The last groups are the likeliest cause, so those in the middle give way.
std::string Headline(const std::vector<Group>& groups) {
  std::vector<std::string> parts;
  parts.reserve(groups.size());
  for (const Group& group : groups) parts.push_back(group.Who() + " " + group.state);
  if (parts.size() > kMostInHeadline) {
    const auto gap = parts.erase(parts.begin() + 2, parts.end() - (kMostInHeadline - 2));
    parts.insert(gap, fmt::format("{} more {}", groups.size() - kMostInHeadline,
                                  groups.size() == kMostInHeadline + 1 ? "state" : "states"));
  }
  return fmt::format("{}", fmt::join(parts, "; "));
}

// The few that do not communicate while the others do, or else those outside a majority.
std::string OddOnesOut(const std::vector<Group>& groups, size_t rank_count) {
  Group silent, minority;
  for (const Group& group : groups) {
    for (const LastState* thread : group.threads) {
      if (!thread->Communicates()) silent.threads.push_back(thread);
      if (2 * group.threads.size() <= rank_count) minority.threads.push_back(thread);
    }
  }
  const auto lead = [](const Group& odd) {
    return fmt::format("Odd {} out: {}", odd.threads.size() == 1 ? "one" : "ones", odd.Who());
  };
  if (!silent.threads.empty() && 2 * silent.threads.size() <= rank_count) {
    return lead(silent) + ", in no MPI or NCCL call.";
  }
  const bool has_majority = minority.threads.size() < rank_count;
  return has_majority && !minority.threads.empty() ? lead(minority) + "." : "";
}

std::string HowLong(const Threads& threads) {
  uint64_t least = UINT64_MAX, most = 0;
  for (const LastState* thread : threads) {
    if (!thread->since) continue;
    least = std::min(least, thread->duration);
    most = std::max(most, thread->duration);
  }
  if (least > most) return "";
  const std::string from = ReadableTime(least), to = ReadableTime(most);
  return from == to ? " for " + from : fmt::format(" for {} to {}", from, to);
}

// One line if the threads agree, or else one for each of the commonest values.
void AddFact(const Threads& threads, std::string_view words,
             const std::function<std::string(const LastState&)>& fact_of, Outline& outline) {
  std::vector<Group> variants = GroupBy(threads, fact_of);
  const bool all_agree = variants.size() == 1;
  std::erase_if(variants, [](const Group& variant) { return variant.state.empty(); });
  for (size_t i = 0; i < std::min(variants.size(), kMostVariants); ++i) {
    outline.push_back({kIndent, (all_agree ? "" : variants[i].Who() + ": ") + std::string(words),
                       Name(variants[i].state)});
  }
  if (variants.size() > kMostVariants) {
    outline.push_back({kIndent, fmt::format("... and {} more", variants.size() - kMostVariants)});
  }
}

void AddStacks(const Threads& threads, Outline& outline) {
  const std::vector<Group> sites =
      GroupBy(threads, [](const LastState& t) { return std::string(t.place.site.View()); });
  const LastState& sample = *sites[0].threads[0];
  if (sites.size() > 1) {
    AddFact(
        threads, "at", [](const LastState& t) { return std::string(t.place.site.View()); },
        outline);
  }
  if (sample.place.frames.empty()) return;
  outline.push_back(
      {kIndent, fmt::format("stack of rank {}, thread {}:", sample.rank, sample.tid)});
  for (const Name frame : sample.place.frames) outline.push_back({2 * kIndent, "", frame});
}

void AddGroup(const Group& group, Outline& outline) {
  const Threads& threads = group.threads;
  const auto unless_said = [&](const std::string& text) {
    return group.state.find(text) == std::string::npos ? text : "";
  };
  outline.emplace_back();
  outline.push_back({0, group.Who() + " " + group.state + HowLong(threads)});
  AddFact(
      threads, "is",
      [](const LastState& t) {
        return std::string(t.kind >= Kind::kBlocked && t.kind <= Kind::kRunning ? t.KindName()
                                                                                : "");
      },
      outline);
  AddFact(
      threads,
      "pending:", [&](const LastState& t) { return unless_said(std::string(t.waits_for.View())); },
      outline);
  AddFact(
      threads, "holding",
      [&](const LastState& t) { return unless_said(std::string(t.holds.View())); }, outline);
  AddFact(
      threads, "inside",
      [](const LastState& t) { return std::string(t.range == t.name ? "" : t.range.View()); },
      outline);
  AddFact(
      threads, "latest collective:",
      [&](const LastState& t) { return unless_said(std::string(t.last_collective.View())); },
      outline);
  AddFact(
      threads, "unreported launches:",
      [](const LastState& t) {
        const LastState::Launches& launches = t.unreported;
        return launches.count == 0
                   ? ""
                   : fmt::format("{}, latest {}", launches.count, launches.latest.View());
      },
      outline);
  AddStacks(threads, outline);
}

void AddOtherThreads(const Threads& threads, size_t most, Outline& outline) {
  if (threads.empty()) return;
  std::vector<Group> groups = GroupBy(threads, [](const LastState& t) {
    return fmt::format("{} {} {} {}", t.KindName(), t.name.View(), t.place.site.View(),
                       t.unreported.count != 0);
  });
  // Idle helpers come last.
  std::ranges::stable_sort(groups, {}, [](const Group& group) {
    const LastState& thread = *group.threads[0];
    const bool is_idle = thread.kind > Kind::kCuda && thread.kind != Kind::kRunning;
    return is_idle && thread.range.Empty() && thread.unreported.count == 0;
  });
  outline.emplace_back();
  outline.push_back({0, "Other threads"});
  for (size_t i = 0; i < std::min(groups.size(), most); ++i) {
    const Group& group = groups[i];
    const LastState& thread = *group.threads[0];
    uint64_t unreported = 0;
    for (const LastState* member : group.threads) unreported += member->unreported.count;
    std::string words = fmt::format("{} {} of {}", group.threads.size(),
                                    group.threads.size() == 1 ? "thread" : "threads", group.Who());
    if (unreported != 0) words += fmt::format(" ({} unreported)", unreported);
    if (thread.kind >= Kind::kBlocked && thread.kind <= Kind::kRunning) {
      words += fmt::format(" {}", thread.KindName());
    }
    const std::string_view name = thread.name.View(), site = thread.place.site.View();
    const bool site_says_all = !site.empty() && site.starts_with(name);
    words += site_says_all || site.empty() ? " in" : fmt::format(" in {} at", name);
    outline.push_back({kIndent, words, site.empty() ? thread.name : thread.place.site});
  }
  if (groups.size() > most) {
    outline.push_back({kIndent, fmt::format("... {} more; see --limit 0", groups.size() - most)});
  }
}

}  // namespace

std::vector<OutlineLine> OutlineOf(std::span<const LastState> threads, size_t most) {
  if (threads.empty()) return {};
  Threads leaders, others;
  for (const LastState& thread : threads) {
    const bool leads = leaders.empty() || leaders.back()->rank != thread.rank;
    if (leads) {
      leaders.push_back(&thread);
    } else if (thread.kind != Kind::kExited || thread.unreported.count != 0) {
      others.push_back(&thread);
    }
  }
  const std::vector<Group> groups = GroupsOf(leaders);
  Outline outline{{0, Headline(groups)}};
  Group stale;
  std::ranges::copy_if(leaders, std::back_inserter(stale.threads), &LastState::is_stale);
  if (!stale.threads.empty()) {
    outline.push_back({0, "For " + stale.Who() + ", this is as of the end of the last capture."});
  }
  if (std::string odd = OddOnesOut(groups, leaders.size()); !odd.empty()) {
    outline.push_back({0, std::move(odd)});
  }
  for (size_t i = 0; i < std::min(groups.size(), most); ++i) AddGroup(groups[i], outline);
  if (groups.size() > most) {
    outline.emplace_back();
    outline.push_back({0, fmt::format("... {} more; see --limit", groups.size() - most)});
  }
  AddOtherThreads(others, most == SIZE_MAX ? most : std::min(most, kMostOtherThreads), outline);
  if (std::ranges::any_of(threads, [](const LastState& t) { return t.unreported.count != 0; })) {
    outline.emplace_back();
    outline.push_back({0,
                       "An unreported launch proves no hang: the GPU reports finished work late, "
                       "and a kill loses what it had not reported."});
  }
  return outline;
}

}  // namespace gpuprof
